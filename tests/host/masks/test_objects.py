from pathlib import Path

import numpy as np
import pytest

from browline.errors import InputError
from browline_host.masks.objects import OBJECT_NAMES, PAPER_TABLE, colour_mask, read_table
from browline_models.segcodenet.assembly import ObjectGroup


def parse_table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "objects.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "objects.csv")


def test_default_table_has_paper_colours_and_black_background():
    assert len(OBJECT_NAMES) == 80
    assert {name for group in PAPER_TABLE for name in group.objects} <= set(OBJECT_NAMES)
    assert colour_mask(np.array([[0, 1, 6]], np.uint8), PAPER_TABLE).tolist() == [
        [[0, 0, 0], [255] * 3, [100, 150, 200]]
    ]


def test_the_example_table_is_read():
    table = read_table(Path(__file__).parents[3] / "examples" / "kitchen-objects.csv")
    assert len(table) == 7
    assert table[3] == ObjectGroup(("knife", "fork", "spoon"), (255, 0, 0))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("cup, wine glass, 0, 0, 255\nsink, 100, 150, 200", "utf-8"),
        ("My objects\r\n\r\nObjects;R;G;B\r\nCUP;Wine_Glass;0;0;255\r\n;;;;\r\nSink;;100;150;200\r\n", "utf-8-sig"),
        ('"cup, wine glass"\t"0"\t"0"\t"255"\nsink\t100.0\t150.0\t200.0\n', "utf-16"),
        ("# bowl, 1, 2, 3\n#0000FF, cup, wine glass\n| sink | (100, 150, 200) |\n", "utf-8"),
    ],
)
def test_table_is_read_in_common_formats_and_encodings(tmp_path, text, encoding):
    expected = (ObjectGroup(("cup", "wine glass"), (0, 0, 255)), ObjectGroup(("sink",), (100, 150, 200)))
    assert parse_table(tmp_path, text, encoding) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labtop, 1, 2, 3", "line 1: .*'labtop'.*names are: laptop"),
        ("monitor, 1, 2, 3", "names are: tv"),
        ("cup, 1, 2, 3\nsink, #010203", r"line 2: the colour \(1, 2, 3\) is assigned to both cup and sink"),
        ("cup, 1, 2, 3\ncup, 3, 2, 1", "cup has a colour already"),
        ("cup, 0, 0, 0", "black is the background"),
        ("cup, 0, 0, 256", "not a valid colour"),
        ("cup, 0, 255\nsink, 1, 2, 3", "line 1: the line has no colour"),
        ("1, 2, 3", "no object"),
        ("", "names no objects"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_table(tmp_path, text)
