import re

import pytest

from browline import Glasses
from browline.emulators.wearer import SimulatedWearer
from browline.errors import InputError
from browline.samples import ImuBatch
from tests.support.synthetic_data import write_log


@pytest.fixture
def mixed_log(tmp_path):
    """Reading until 30 s, walking until 60 s, and reading until 90 s. The timestamps start at 1000 s."""
    wearer = SimulatedWearer(3)
    batches = [wearer.simulate_activity(name, 30)[0] for name in ("read_book", "walking", "read_book")]
    return write_log(tmp_path / "day.csv", ImuBatch.concatenate(batches).shift_time(10**12))


def test_demonstration_of_several_activities_is_refused_with_the_times(mixed_log, state_directory):
    with pytest.raises(InputError, match="activity changes at") as error:
        Glasses().teach("stroll", imu=mixed_log)
    assert list(map(int, re.findall(r"\d+", str(error.value)))) == pytest.approx([30, 60], abs=4)
    assert not state_directory.exists()


def test_log_is_cut_to_its_labelled_span(mixed_log):
    mixed_log.with_suffix(".labels.csv").write_text("start_s,end_s,label\n0,30,reading\n31,59,Stroll\n60,90,reading\n")
    glasses = Glasses()
    assert glasses.teach("stroll", imu=mixed_log).seconds == pytest.approx(28, abs=0.2)
    activities = {decision.t: decision.activity for decision in glasses.recognise(imu=mixed_log)}
    assert activities[55] == "stroll" and "stroll" not in (activities[25], activities[85])
    with pytest.raises(InputError, match=r"no span with the label 'jog'\. Teach one of reading, Stroll"):
        glasses.teach("jog", imu=mixed_log)


def test_consecutive_brief_spans_are_taught_as_one_activity(mixed_log):
    rows = [f"{start_s},{start_s + 1},step" for start_s in range(32, 58, 2)]
    mixed_log.with_suffix(".labels.csv").write_text("\n".join(["start_s,end_s,label", *rows]))
    assert Glasses().teach("stroll", imu=mixed_log).seconds == pytest.approx(25, abs=0.2)


@pytest.mark.parametrize("gesture", [False, True])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,30,reading", "no span with the label 'stroll', and 'reading' covers only a part"),
        ("60,end,reading", "no span with the label 'stroll', and 'reading' covers only a part"),
        ("1030,1060,stroll", r"starts at 1030 s, but only \d+\.\d s were read"),
    ],
)
def test_span_that_does_not_contain_the_class_is_refused(mixed_log, state_directory, gesture, row, message):
    mixed_log.with_suffix(".labels.csv").write_text(f"start_s,end_s,label\n{row}\n")
    with pytest.raises(InputError, match=message):
        Glasses().teach("stroll", imu=mixed_log, gesture=gesture)
    assert not state_directory.exists()


def test_file_with_one_label_throughout_is_taught_under_another_label(tmp_path):
    log = write_log(tmp_path / "walk.csv", SimulatedWearer(3).simulate_activity("walking", 20)[0])
    log.with_suffix(".labels.csv").write_text("start_s,end_s,label\n1,19,walking\n")
    assert Glasses().teach("stroll", imu=log).seconds == pytest.approx(18, abs=0.2)
