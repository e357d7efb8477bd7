"""The `browline_replay` fixture. Every pytest run imports this module, so its imports are deferred."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from browline.replay.comparison import Comparison

SAVE_OPTION = "--browline-save-references"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(SAVE_OPTION, action="store_true", help="Make browline_replay overwrite its references.")


@pytest.fixture
def browline_replay(request: pytest.FixtureRequest) -> Callable[..., "Comparison"]:
    """`browline_replay(log, via=..., expect=...)` fails the test where `browline replay` would exit 1."""
    from pathlib import Path

    from browline.output_formats import REFERENCE
    from browline.output_paths import can_replace
    from browline.replay.check import replay

    def assert_replay_passes(log: Any, *, expect: str | Path, **options: Any) -> "Comparison":
        __tracebackhide__ = True
        if request.config.getoption(SAVE_OPTION):
            options.setdefault("save_reference", can_replace(Path(expect), REFERENCE))  # labels are still checked
        comparison = replay(log, expect=expect, **options)
        if not comparison.passed:
            pytest.fail(str(comparison))
        return comparison

    return assert_replay_passes
