"""The sensor modes of Raspberry Pi cameras, and their fields of view."""

from dataclasses import dataclass

import numpy as np

from browline.samples import Image

Size = tuple[int, int]


@dataclass(frozen=True)
class Mode:
    size: Size
    bit_depth: int
    fps: float
    view: Size
    """The size of the central region of the pixel array that this mode reads."""


# Sorted by size. The last mode of each model covers the full pixel array.
MODES = {
    "imx219": (
        Mode((640, 480), 10, 206.65, (1280, 960)),
        Mode((1640, 1232), 10, 41.85, (3280, 2464)),
        Mode((3280, 2464), 10, 21.19, (3280, 2464)),
    ),
    "imx708": (
        Mode((1536, 864), 10, 120.13, (3072, 1728)),
        Mode((2304, 1296), 10, 56.03, (4608, 2592)),
        Mode((4608, 2592), 10, 14.35, (4608, 2592)),
    ),
    "ov5647": (
        Mode((640, 480), 10, 58.92, (2560, 1920)),
        Mode((1296, 972), 10, 43.25, (2592, 1944)),
        Mode((2592, 1944), 10, 15.63, (2592, 1944)),
    ),
    "imx477": (Mode((2028, 1520), 12, 40.01, (4056, 3040)), Mode((4056, 3040), 12, 10.0, (4056, 3040))),
}
# libcamera names a format by its bit order within a little-endian word, so the byte order is reversed.
CHANNELS = {"RGB888": [2, 1, 0], "BGR888": [0, 1, 2], "XBGR8888": [0, 1, 2, 3], "XRGB8888": [2, 1, 0, 3]}


def get_modes(model: str) -> tuple[Mode, ...]:
    """Ignore a suffix of `model`, as in `imx708_wide`. An unlisted model has the modes of the IMX219."""
    return MODES.get(model.split("_")[0], MODES["imx219"])


def select_mode(model: str, requested_size: Size) -> Mode:
    modes = get_modes(model)
    return next(
        (mode for mode in modes if mode.size[0] >= requested_size[0] and mode.size[1] >= requested_size[1]), modes[-1]
    )


def crop_to_aspect_ratio(view: Size, output_size: Size) -> Size:
    """Return the largest size within `view` that has the aspect ratio of `output_size`."""
    return min(view[0], view[1] * output_size[0] // output_size[1]), min(
        view[1], view[0] * output_size[1] // output_size[0]
    )


def centre_rectangle(inner_size: Size, outer_size: Size) -> tuple[int, int, int, int]:
    return (outer_size[0] - inner_size[0]) // 2, (outer_size[1] - inner_size[1]) // 2, *inner_size


def render_scene(scene: Image, fraction: float, size: Size, pixel_format: str) -> Image:
    """Crop `scene` to the central `fraction` of its width and height, and return a copy resized to `size`."""
    top, left = (round(side * (1 - fraction) / 2) for side in scene.shape[:2])
    image = np.asarray(scene[top : scene.shape[0] - top, left : scene.shape[1] - left])
    if image.shape[1::-1] != size:
        import cv2

        image = np.asarray(cv2.resize(image, size))
    if pixel_format == "BGR888":
        return image.copy()
    padded = np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])
    return np.ascontiguousarray(padded[..., CHANNELS[pixel_format]])
