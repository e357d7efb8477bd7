"""The table that assigns a mask colour to each group of object classes."""

import re
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights

from browline.errors import InputError
from browline.labels import find_label, make_label_key
from browline.samples import Image
from browline.text_files import read_lines
from browline_models.segcodenet.assembly import ObjectGroup, ObjectTable, get_palette

COCO: list[str] = MaskRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
"""Object names by COCO category ID, which both segmenters output."""
OBJECT_NAMES = [name for name in COCO[1:] if name != "N/A"]
BLACK = (0, 0, 0)
# Synonyms, for suggestions that string similarity cannot find.
_SYNONYMS = {"monitor": "tv", "screen": "tv", "paper": "book", "hand": "person", "mug": "cup", "sofa": "couch"}
_COLOUR = re.compile(
    r"#([0-9a-f]{6})\b|(-?\d+)(?:[.,]0+)??[\s,;|\"']+(-?\d+)(?:\.0+)?[\s,;|\"']+(-?\d+)(?:\.0+)?", re.I
)


# The paper's table I without `monitor` and `paper`, which COCO labels `tv` and `book`.
PAPER_TABLE: ObjectTable = (
    ObjectGroup(("person",), (255, 255, 255)),
    ObjectGroup(("tv", "laptop"), (255, 0, 0)),
    ObjectGroup(("bottle", "cup", "wine glass"), (0, 0, 255)),
    ObjectGroup(("cell phone",), (0, 255, 255)),
    ObjectGroup(("microwave", "oven"), (255, 255, 0)),
    ObjectGroup(("sink",), (100, 150, 200)),
    ObjectGroup(("book",), (255, 0, 255)),
    ObjectGroup(("keyboard",), (0, 255, 0)),
)


def colour_mask(mask: Image, table: ObjectTable) -> Image:
    return np.array(get_palette(table), np.uint8)[mask]


def read_table(path: Path) -> ObjectTable:
    """Read one group per line: its object names, and a colour as three integers or as #rrggbb."""
    groups: list[ObjectGroup] = []
    for line_number, line in enumerate(read_lines(path), 1):
        try:
            if group := _parse_group(line, allow_title=not groups):
                _validate_group(group, groups)
                groups.append(group)
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
    if not groups:
        raise InputError(f"{path} names no objects. Write a line for each colour, such as: bottle, cup, 0, 0, 255")
    return tuple(groups)


def _parse_group(line: str, *, allow_title: bool) -> ObjectGroup | None:
    cells = (cell.strip().strip("\"'()[]").strip() for cell in re.split(r"[,;\t|]", _COLOUR.sub(",", line, count=1)))
    names = [cell for cell in cells if cell]
    colour = _COLOUR.search(line)
    if not colour:
        is_title = allow_title and not any(find_label(name, OBJECT_NAMES) for name in names)
        if not names or is_title or line.lstrip().startswith("#"):
            return None
        raise InputError("the line has no colour. End it with red, green and blue from 0 to 255, or with #rrggbb.")
    if line.lstrip().startswith("#") and line[: colour.start()].strip():
        return None
    red, green, blue = (
        bytes.fromhex(colour[1]) if colour[1] else (int(component[:9]) for component in colour.groups()[1:])
    )
    if not all(0 <= component <= 255 for component in (red, green, blue)):
        raise InputError(f"{colour[0][:40]} is not a valid colour. Use red, green and blue from 0 to 255.")
    if not names:
        raise InputError("the line has a colour and no object. Add an object name, or remove the line.")
    return ObjectGroup(tuple(dict.fromkeys(map(_resolve_object_name, names))), (red, green, blue))


def _resolve_object_name(name: str) -> str:
    if object_name := find_label(name, OBJECT_NAMES):
        return object_name
    candidates = {**{object_name: object_name for object_name in OBJECT_NAMES}, **_SYNONYMS}
    nearest = dict.fromkeys(
        candidates[candidate] for candidate in get_close_matches(make_label_key(name[:100]), candidates, cutoff=0)
    )
    raise InputError(f"the segmenter has no object class {name[:100]!r}. The nearest names are: {', '.join(nearest)}.")


def _validate_group(group: ObjectGroup, previous_groups: list[ObjectGroup]) -> None:
    names = ", ".join(group.objects)
    if group.colour == BLACK:
        raise InputError(f"black is the background. Give {names} another colour.")
    for other in previous_groups:
        if other.colour == group.colour:
            raise InputError(
                f"the colour {group.colour} is assigned to both {', '.join(other.objects)} and {names}. "
                "Put them on one line, or change a colour."
            )
        if duplicates := set(other.objects) & set(group.objects):
            raise InputError(f"{min(duplicates)} has a colour already. Keep it on one line.")
