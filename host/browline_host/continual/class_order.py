"""The order in which classes are learnt."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import numpy as np

from browline.datasets.dataset import Dataset
from browline.datasets.directories import parse_class_name
from browline.errors import InputError
from browline.labels import make_label_key
from browline.text_files import read_lines
from browline_host.continual import paper

MAX_BYTES = 2**20
_CELL = re.compile(r' ?"[^"]*"|[^,;\t|]+')
_STRIP_CHARACTERS = " \"'[]“”‘’\N{NO-BREAK SPACE}"


def resolve_class_order(dataset: Dataset, seed: int, path: Path | None = None) -> tuple[str, ...]:
    """Return the order in `path`. Without `path`, use the paper's order on its data set, or shuffle with `seed`."""
    if path is not None:
        return read_class_order(path, dataset.labels)
    indices: Sequence[int] = paper.CLASS_ORDER
    if not paper.is_paper_dataset(dataset):
        # NumPy keeps the legacy generator's stream identical across versions.
        indices = np.random.RandomState(seed).permutation(len(dataset.labels)).tolist()
    return tuple(dataset.labels[index] for index in indices)


def read_class_order(path: Path, labels: Sequence[str]) -> tuple[str, ...]:
    """Read a file that lists each of `labels` once: by name, by directory name, or by 0-based or 1-based index."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, too long for a class order. List each class once.")
    lookup = _LabelLookup(labels)
    texts = (text for text in map(str.strip, read_lines(path)) if not text.startswith("#"))
    lines = list(filter(None, map(lookup.split_tokens, texts)))
    # Skip title and header lines. A misspelt first class is skipped too, and is reported below as missing.
    rows = list(dropwhile(lambda line: not any(map(lookup.is_class_token, line)), lines))
    tokens = [token for row in rows for token in row]
    label_tokens = [[token for token in row if lookup.find_label(token)] for row in rows]
    if len(rows) > 1 and all(len(row) == 1 for row in label_tokens):  # a table, with the classes in one of its columns
        tokens = [token for (token,) in label_tokens]
    if tokens and all(map(_is_index, tokens)) and not all(map(lookup.find_label, tokens)):
        first_index = min(*map(int, tokens), 1)
        if (last_index := max(map(int, tokens))) >= first_index + len(labels):
            raise InputError(
                f"{path}: the indices run from {first_index} to {last_index}, and there are {len(labels)} classes. "
                f"Correct the indices."
            )
        order = [labels[int(token) - first_index] for token in tokens]
    else:
        order = [lookup.require_label(token, path) for token in tokens]
    if duplicate := next((label for label, count in Counter(order).items() if count > 1), None):
        raise InputError(f"{path}: the class {duplicate} is listed twice. List each class once.")
    if missing_labels := [label for label in labels if label not in order]:
        title = " ".join(lines[-len(rows) - 1])[:100] if len(lines) > len(rows) else ""
        raise InputError(
            f"{path}: it lacks {len(missing_labels)} of the {len(labels)} classes, such as {missing_labels[0]}. "
            f"List each class once."
            + (f" The line {title!r} contains no class name and was skipped as a title." if title else "")
        )
    return tuple(order)


def _is_index(token: str) -> bool:
    return token.isdecimal() and len(token) < 10


class _LabelLookup:
    def __init__(self, labels: Sequence[str]) -> None:
        self._by_key = {make_label_key(label): label for label in labels}

    def find_label(self, token: str) -> str | None:
        with suppress(InputError):
            return self._by_key.get(make_label_key(token)) or self._by_key.get(make_label_key(parse_class_name(token)))
        return None

    def is_class_token(self, token: str) -> bool:
        return _is_index(token) or self.find_label(token) is not None

    def require_label(self, token: str, path: Path) -> str:
        if label := self.find_label(token):
            return label
        nearest = self._by_key[difflib.get_close_matches(make_label_key(token)[:100], self._by_key, 1, 0)[0]]
        raise InputError(f"{path}: the data set has no class {token[:100]!r}. The nearest is {nearest!r}.")

    def split_tokens(self, line: str) -> list[str]:
        """Split `line` into tokens. A class name may contain spaces and commas, so an exact name is not split."""
        if self.find_label(text := line.strip(_STRIP_CHARACTERS)):
            return [text]
        line = re.sub(r"(?<![\w.])([0-9]+)\.0+(?![\w.])", r"\1", line)  # an integer, as pandas writes it
        cells = [cell for part in _CELL.findall(line) if (cell := part.strip(_STRIP_CHARACTERS))]
        multi_token_cells = [
            cell for cell in cells if not self.find_label(cell) and all(map(self.is_class_token, cell.split()))
        ]
        return [token for cell in cells for token in (cell.split() if cell in multi_token_cells else [cell])]
