"""The interface between the I2C driver and a chip family."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from browline.samples import Float64Array
from browline.sensors.i2c.bus import Registers


class FifoCorruptionError(Exception):
    """The FIFO's content is corrupt. `restart_fifo` recovers from this."""


class Chip(ABC):
    name: str
    rate_hz: float
    filter_delay_s = 0.0
    is_genuine = True
    has_ambiguous_scale = False
    """Another part has the same ID and reads half of the acceleration with the same settings."""

    def __init__(self, registers: Registers) -> None:
        self.registers = registers

    @abstractmethod
    def configure(self, sleep: Callable[[float], None]) -> None:
        """Reset the chip and set its rate, ranges and filter."""

    @abstractmethod
    def verify_settings(self) -> bool:
        """Return whether the configuration registers are intact. A brown-out resets them without any bus error."""

    @abstractmethod
    def restart_fifo(self) -> None: ...

    @abstractmethod
    def count_fifo(self) -> int:
        """Return the FIFO level in the chip's own unit. Raise FifoCorruptionError after an overflow."""

    @abstractmethod
    def read_fifo(self, count: int) -> Float64Array:
        """Return [n, 6] samples in SI units. Raise FifoCorruptionError if the data is misaligned."""

    def select_half_scale_part(self) -> None:
        """Make `configure` use the half-scale part's settings. Required if `has_ambiguous_scale` is set."""
        raise NotImplementedError

    def set_max_rate(self) -> None:  # noqa: B027
        """Set the highest sample rate that the filter allows, to minimise the age of the output registers."""

    @abstractmethod
    def read_latest(self) -> Float64Array:
        """Return a [1, 6] sample from the output registers. This is the fallback for clones without a working FIFO."""

    @abstractmethod
    def power_down(self) -> None: ...
