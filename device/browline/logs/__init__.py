"""Parses IMU logs in the formats that sketches, apps and spreadsheets write.

    text -> layout (delimited or labelled) -> table -> names, clocks and vectors -> reader

The reader is imported lazily, so that the CLI options can use `LogHints` without importing NumPy.
"""

from typing import TYPE_CHECKING, Any

from browline.logs.hints import LogHints

if TYPE_CHECKING:
    from browline.logs.reader import ImuLog, describe_imu_log, read_imu_log

__all__ = ["ImuLog", "LogHints", "describe_imu_log", "read_imu_log"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from browline.logs import reader

    return getattr(reader, name)
