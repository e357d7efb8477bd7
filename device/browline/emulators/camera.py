"""The control interface of an emulated ribbon camera. The picamera2 API that it backs may run in any process."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from browline import atomic
from browline.clock import SYSTEM_CLOCK, Clock
from browline.emulators.playback import compute_end_ns
from browline.samples import FRAME_SIZE, RATE_HZ, Image

STUB_MODULE_SOURCE = (
    "from browline.emulators.picamera import bind_camera_class\n\nPicamera2 = bind_camera_class(__file__)\n"
)
SETUP_FILE, EVENTS_FILE = "setup.json", "events.jsonl"

clocks: dict[Path, Clock] = {}
"""The clock of each open Camera in this process, keyed by its directory. Other processes use the system clock."""


class Setup(msgspec.Struct):
    """The camera's configuration and faults, shared with the picamera2 emulator through SETUP_FILE."""

    model: str = "imx219"
    exposure_us: int = 20_000
    """The exposure time in the normal auto-exposure mode."""
    drift: float = 0.0
    max_buffers: int = 6
    """Configuring more buffers than this raises ENOMEM."""
    can_list_modes: bool = True
    """If False, `sensor_modes` raises ENOMEM, as on a Zero 2 W."""
    numpy_clash: bool = False
    """`import picamera2` raises ValueError, as with numpy 2 on bookworm."""
    old_release: bool = False
    """A missing camera raises IndexError, as in older picamera2 releases."""
    busy: bool = False
    """Another program has acquired the camera."""
    dma_heap_denied: bool = False
    """udev has not yet set the group of /dev/dma_heap. The constructor raises after it has acquired the camera."""
    video_nodes_denied: bool = False
    """A process that imports picamera2 while this is set detects the wrong platform and never finds a Pi 5's camera."""
    hangs_on_close: bool = False
    absent_until_ns: int = 0
    stalls_ns: list[tuple[int, int]] = []
    scene_file: str = ""
    scene_start_ns: int = 0
    scene_rate_hz: float = RATE_HZ
    loop: bool = True


class Camera:
    """While it is open, `import picamera2` loads the emulator, in this process and in its child processes.

    `frames` are RGB images of the sensor's full 4:3 field of view, by default one red image. Frame k has its
    mid-exposure at `setup.scene_start_ns` + k / `rate_hz`. `setup` accepts the fields of Setup.
    """

    source = "picamera2"

    def __init__(
        self,
        frames: Sequence[Image] | Image | None = None,
        *,
        clock: Clock = SYSTEM_CLOCK,
        rate_hz: float = RATE_HZ,
        **setup: Any,
    ) -> None:
        self.clock = clock
        self.setup = Setup(scene_rate_hz=rate_hz, **setup)
        self._frames = np.full((1, *FRAME_SIZE[::-1], 3), (255, 0, 0), np.uint8) if frames is None else frames
        self._scene_count = 0

    def __enter__(self) -> Self:
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="browline-")
        self.directory = Path(self._temporary_directory.name)
        (self.directory / "picamera2.py").write_text(STUB_MODULE_SOURCE)
        (self.directory / EVENTS_FILE).touch()
        self.play(self._frames)
        clocks[self.directory] = self.clock
        self._python_path = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.directory), self._python_path]))
        sys.path.insert(0, str(self.directory))
        self._original_module = sys.modules.pop("picamera2", None)
        return self

    def __exit__(self, *_: object) -> None:
        sys.modules.pop("picamera2", None)
        if self._original_module:
            sys.modules["picamera2"] = self._original_module
        sys.path.remove(str(self.directory))
        if self._python_path is None:
            del os.environ["PYTHONPATH"]
        else:
            os.environ["PYTHONPATH"] = self._python_path
        del clocks[self.directory]
        self._temporary_directory.cleanup()

    @property
    def events(self) -> list[dict[str, Any]]:
        """The picamera2 calls from all processes: `call`, `pid`, `t_ns`, and for `configure` also `mode`."""
        return msgspec.json.Decoder(dict[str, Any]).decode_lines((self.directory / EVENTS_FILE).read_bytes())

    def change(self, **setup: Any) -> None:
        self.setup = msgspec.structs.replace(self.setup, **setup)
        atomic.write_file(self.directory / SETUP_FILE, msgspec.json.encode(self.setup))

    def play(self, frames: Sequence[Image] | Image, *, start_ns: int | None = None) -> None:
        """Replace the scene with `frames` from `start_ns` (default: now)."""
        self._scene_count += 1
        name = f"scene-{self._scene_count}.npy"
        np.save(self.directory / name, np.asarray(frames, np.uint8))
        self.change(scene_file=name, scene_start_ns=self.clock.now_ns() if start_ns is None else start_ns)

    def stall(self, seconds: float | None = None) -> None:
        """Stop frames without an error, as a loose cable does. After a stall over 1 s, the camera needs a restart."""
        self.change(stalls_ns=[*self.setup.stalls_ns, (self.clock.now_ns(), compute_end_ns(self.clock, seconds))])

    def unplug(self, seconds: float | None = None) -> None:
        """Stall the camera and also remove it from the list of available cameras."""
        self.change(absent_until_ns=compute_end_ns(self.clock, seconds))
        self.stall(seconds)

    def plug(self) -> None:
        """End the current `stall` or `unplug`."""
        now_ns = self.clock.now_ns()
        stalls = [(start, min(end, now_ns)) for start, end in self.setup.stalls_ns]
        self.change(absent_until_ns=0, stalls_ns=stalls)
