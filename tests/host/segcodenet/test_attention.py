import pytest

from tests.support.mask_clips import measure_attention


@pytest.mark.parametrize(("informative_stream", "other_stream"), [("mask", "rgb"), ("rgb", "mask")])
def test_informative_stream_has_higher_gate(tmp_path, informative_stream, other_stream):
    metrics = measure_attention(tmp_path, informative_stream, epochs=25)
    assert metrics["accuracy"] > 0.9
    assert metrics[f"{informative_stream}_gate"] > metrics[f"{other_stream}_gate"] + 0.05


def test_informative_frames_have_higher_attention(tmp_path):
    metrics = measure_attention(tmp_path, "mask", frames=10, seed=1)
    assert metrics["attention_where_shown"] > metrics["attention_elsewhere"] + 0.1
    assert metrics["peaks_where_shown"] > 0.7
