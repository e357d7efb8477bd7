"""Validates and compares class labels. Labels may be in any script, and compare without case or spacing."""

import re
import unicodedata
from collections.abc import Iterable

from browline.errors import InputError

MAX_LABEL_CHARACTERS = 100
MAX_CLASSES = 1000
UNKNOWN = "unknown"
RESERVED_LABELS = {UNKNOWN: "an activity that matches no class", "not_worn": "glasses that are not being worn"}


def make_label_key(label: str) -> str:
    """Return a key that is equal for `Watering  plants`, `watering-plants` and `wateringplants`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", label).casefold())


def escape_formula(label: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `label` as a formula."""
    return f"'{label}" if _is_formula(label) else label


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if _is_formula(cell) else cell


def _is_formula(text: str) -> bool:
    return unicodedata.normalize("NFKC", text).lstrip("' \t").startswith(("=", "+", "-", "@"))


def find_label(label: str, candidates: Iterable[str]) -> str | None:
    key = make_label_key(label)
    return next((candidate for candidate in candidates if make_label_key(candidate) == key), None)


def normalise_label(label: str) -> str:
    label = " ".join(unicodedata.normalize("NFC", label).split())
    if len(label) > MAX_LABEL_CHARACTERS:
        raise InputError(f"this label has {len(label)} characters. Shorten it to {MAX_LABEL_CHARACTERS} or fewer.")
    if not make_label_key(label) or any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
        raise InputError(
            f"the label {label!r} is empty or contains control characters. Name the activity in plain text."
        )
    return label


def validate_class_label(label: str) -> str:
    """Normalise `label` and reject a reserved one. Stored classes and label files may still hold a reserved label."""
    label = normalise_label(label)
    if reserved := find_label(label, RESERVED_LABELS):
        raise InputError(
            f"the label {label!r} is reserved for {RESERVED_LABELS[reserved]}, so it cannot be taught or trained. "
            "Give the class another name."
        )
    return label
