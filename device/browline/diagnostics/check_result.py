"""The result of one diagnostic check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class CheckResult:
    check: str
    status: Literal["ok", "note", "warn", "fail"]
    """`note` means that the check could not be made. Only `fail` makes `doctor` exit with 1."""
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        line = f"{self.status.upper():<5} {self.check:<14} {self.detail}"
        return f"{line}\n{'':<21}{self.remedy}" if self.remedy else line
