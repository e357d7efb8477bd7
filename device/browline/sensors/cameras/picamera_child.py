"""The process that owns a ribbon camera. Closing a camera can hang in the kernel, which then blocks only this process.

It sends JSON over a SOCK_SEQPACKET socket. Each request starts the camera. The responses are `details`, then `slot` and
`t_ns` for each frame, and finally `fault`. After a stall it sends `closed` and waits for the next request.
After any other fault, or when the socket is closed, it exits.
"""

import json
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from browline.errors import SensorError
from browline.samples import FRAME_SIZE, PERIOD_NS, SECOND_NS
from browline.sensors.cameras.frame_slots import FrameSlots

FIRST_FRAME_TIMEOUT_S = 1.5
FRAME_TIMEOUT_S = 1.0
CLOSE_TIMEOUT_S = 5
BUFFER_COUNTS = (4, 3, 2)
AE_EXPOSURE_MODE_SHORT = 1  # libcamera's AeExposureModeEnum.Short
CABLE_HINT = "Check the ribbon cable at both ends, with the power off."


class Mode(NamedTuple):
    size: tuple[int, int]
    bit_depth: int
    max_fps: float


# For 640x480, picamera2 by default selects a mode cropped to as little as 39% of the sensor's width. Querying
# `sensor_modes` configures each mode in turn, which exhausts a small board's memory.
FULL_VIEW_MODES = {
    "imx219": Mode((1640, 1232), 10, 41.85),
    "imx477": Mode((2028, 1520), 12, 40),
    "imx708": Mode((2304, 1296), 10, 56),
    "ov5647": Mode((1296, 972), 10, 44),
}


def select_full_view_mode(properties: dict[str, Any]) -> Mode:
    if mode := FULL_VIEW_MODES.get(properties["Model"].partition("_")[0]):  # as in imx708_wide
        return mode
    width, height = properties["PixelArraySize"]
    return Mode((width // 2, height // 2), 10, 40)  # most sensors support 2x2 binning of the full array


def open_camera() -> Any:
    try:
        import picamera2
    except ImportError as error:
        raise SensorError(
            f"picamera2 cannot be imported ({error}). Run: sudo apt install python3-picamera2, and make the venv "
            "with --system-site-packages."
        ) from error
    except ValueError as error:
        raise SensorError(
            f"picamera2 is incompatible with this venv's numpy ({error}). Use the system's: pip uninstall numpy"
        ) from error
    try:
        return picamera2.Picamera2()
    except PermissionError as error:
        raise SensorError(
            f"picamera2 is denied access to a device ({error}). Run: sudo usermod -aG video $USER, then log in again."
        ) from error
    except (RuntimeError, IndexError) as error:
        raise SensorError(
            f"picamera2 found no available camera ({error}). Stop any other program that uses it, and check that "
            f"`rpicam-hello --list-cameras` lists it. {CABLE_HINT}"
        ) from error


def start_camera(camera: Any, mode: Mode) -> int:
    """Configure and start `camera` with the most buffers that fit in memory, and return their count."""
    frame_us = PERIOD_NS // 1000
    # The short mode raises the gain before the exposure time, which reduces motion blur on a moving head.
    requested = {"FrameDurationLimits": (frame_us, frame_us), "AeExposureMode": AE_EXPOSURE_MODE_SHORT}
    controls = {name: value for name, value in requested.items() if name in camera.camera_controls}
    for buffer_count in BUFFER_COUNTS:
        requested_config = camera.create_video_configuration(
            main={"size": FRAME_SIZE, "format": "BGR888"},  # picamera2's name for R, G, B
            sensor={"output_size": mode.size, "bit_depth": mode.bit_depth},
            controls=controls,
            buffer_count=buffer_count,
        )
        try:
            camera.configure(requested_config)
        except (OSError, MemoryError, RuntimeError) as error:
            failure = error
            continue
        actual_stream = camera.camera_configuration()["main"]  # picamera2 adjusts the request without raising
        if (tuple(actual_stream["size"]), actual_stream["format"]) != (FRAME_SIZE, "BGR888"):
            raise SensorError(
                f"the camera outputs {actual_stream['format']} at {actual_stream['size']}. If it is on USB, use usb:0."
            )
        camera.start()
        return buffer_count
    raise SensorError(
        f"picamera2 cannot configure the camera, even with {buffer_count} buffers ({failure}). If CmaFree in "
        "/proc/meminfo is low, contiguous memory is exhausted: stop the desktop and other programs, or reboot."
    )


def stream_frames(camera: Any, parent: socket.socket, slots: FrameSlots) -> None:
    mode = select_full_view_mode(camera.camera_properties)
    buffer_count = start_camera(camera, mode)
    half_readout_ns = round(SECOND_NS / mode.max_fps / 2)
    has_started = False
    while not select.select([parent], [], [], 0)[0]:  # the socket becomes readable when the parent closes it
        request = camera.capture_request(wait=FRAME_TIMEOUT_S if has_started else FIRST_FRAME_TIMEOUT_S)
        try:
            slot, metadata = slots.write_frame(request.make_array("main")), request.get_metadata()
        finally:
            request.release()
        if not has_started:
            send_message(parent, details=describe_camera(camera, metadata) | {"buffers": buffer_count})
            has_started = True
        if slot is not None:
            # Convert SensorTimestamp, the end of the first row's exposure, to the middle row's mid-exposure.
            t_ns = metadata["SensorTimestamp"] - metadata.get("ExposureTime", 0) * 500 + half_readout_ns
            send_message(parent, slot=slot, t_ns=t_ns)


def describe_camera(camera: Any, metadata: dict[str, Any]) -> dict[str, str | float]:
    details = {"device": camera.camera_properties["Model"], "size": "{}x{}".format(*FRAME_SIZE)}
    if sensor := camera.camera_configuration().get("sensor"):
        details["sensor_mode"] = "{}x{}".format(*sensor["output_size"])
    if "ScalerCrop" in metadata:
        details["view_fraction"] = round(metadata["ScalerCrop"][2] / camera.camera_properties["PixelArraySize"][0], 2)
    return details


def serve_once(parent: socket.socket, slots: FrameSlots) -> bool:
    """Return whether this process may open the camera again.

    A failed `Picamera2()` leaks descriptors and can keep the camera acquired, and picamera2 detects the platform only
    at import. Only a new process resets these.
    """
    camera, has_stalled = None, False
    try:
        camera = open_camera()
        stream_frames(camera, parent, slots)
    except SensorError as error:
        send_message(parent, fault=str(error))
    except TimeoutError:
        has_stalled = camera is not None
        send_message(parent, fault=f"picamera2 delivers no frames. {CABLE_HINT}")
    except Exception as error:  # libcamera's errors have no common type
        send_message(parent, fault=f"picamera2 failed ({type(error).__name__}: {error}). {CABLE_HINT}")
    signal.alarm(CLOSE_TIMEOUT_S)  # terminates this process if closing or exiting hangs, even without a parent
    if camera is not None:
        # A capture that timed out stays queued, and would block stop() indefinitely.
        for method_name in ("cancel_all_and_flush", "stop", "close"):
            with suppress(Exception):
                getattr(camera, method_name)()
    if has_stalled:
        signal.alarm(0)
        send_message(parent, closed=True)
    return has_stalled


def send_message(parent: socket.socket, **message: object) -> None:
    with suppress(ConnectionError):
        parent.send(json.dumps(message).encode())


def main(socket_descriptor: int, memory_descriptor: int) -> None:
    slots = FrameSlots(memory_descriptor)
    with socket.socket(fileno=socket_descriptor) as parent, suppress(ConnectionError):
        while parent.recv(1) and serve_once(parent, slots):
            pass


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
