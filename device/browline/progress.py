"""Reports progress on stderr: a progress bar on a terminal, otherwise one log line."""

import logging
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")


def track_progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    if not sys.stderr.isatty():
        log.info("%s (%d)", description, len(items))
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(description), console=Console(stderr=True), transient=True)
