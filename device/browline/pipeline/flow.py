"""Computes the motion signal from DIS optical flow between thumbnails."""

import cv2
import numpy as np

from browline.samples import Float32Array, Image

THUMBNAIL_SIZE = (80, 60)
VELOCITY_CHANNELS = slice(0, 8)  # arcsinh of thumbnail pixels per step
CENTROID_CHANNELS = slice(8, 10)  # from -1 to 1
_GRID_SIZE = (40, 30)  # the resolution of the flow field
_ENERGY_FLOOR = 0.01


def _make_monomials() -> Float32Array:
    x, y = (axis.ravel() for axis in np.meshgrid(*(np.linspace(-1, 1, side) for side in _GRID_SIZE)))
    return np.asarray(np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1) / len(x), np.float32)


_MONOMIALS = _make_monomials()


def make_thumbnail(rgb: Image) -> Image:
    """Return an 80x60 greyscale image. Reading two input rows per output row takes a sixth of the time of all rows."""
    stride = max(len(rgb) // (2 * THUMBNAIL_SIZE[1]), 1)
    grey = cv2.cvtColor(rgb[stride // 2 :: stride], cv2.COLOR_RGB2GRAY)
    if grey.shape[1] == 8 * THUMBNAIL_SIZE[0]:  # the camera's width; INTER_AREA is fast only for a factor of 2
        grey = cv2.resize(grey, (2 * THUMBNAIL_SIZE[0], len(grey)), interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(grey, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA), np.uint8)


def _resize_to_grid(thumbnail: Image) -> Image:
    return np.asarray(cv2.resize(thumbnail, _GRID_SIZE, interpolation=cv2.INTER_AREA), np.uint8)


class MotionEstimator:
    def __init__(self) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._dis.setFinestScale(0)

    def compute_motion(self, pairs: list[tuple[Image, Image, float]]) -> Float32Array:
        """Return [n, MOTION_CHANNELS] for n `pairs` of (earlier thumbnail, later thumbnail, interval in steps)."""
        cell_count = len(_MONOMIALS)
        flow = np.empty((len(pairs), 2, cell_count), np.float32)
        intensity_change = np.empty((len(pairs), cell_count), np.float32)
        for index, (earlier, later, _) in enumerate(pairs):
            field = self._dis.calc(_resize_to_grid(earlier), _resize_to_grid(later), None)  # type: ignore[call-overload]
            flow[index] = field.reshape(cell_count, 2).T
            intensity_change[index] = _resize_to_grid(np.asarray(cv2.absdiff(earlier, later), np.uint8)).ravel()
        flow *= np.array([2 / steps for _, _, steps in pairs], np.float32)[:, None, None]

        sorted_samples = np.sort(flow[:, :, ::7])
        background = sorted_samples[:, :, sorted_samples.shape[2] // 2]
        flow -= background[:, :, None]
        weight = np.sqrt(np.square(flow[:, 0]) + np.square(flow[:, 1])) * intensity_change
        moments = weight @ _MONOMIALS
        # The floor makes the features tend to zero when there is no motion, so that they do not describe noise.
        total_weight = moments[:, :1] + _ENERGY_FLOOR
        flow_moments = (flow * weight[:, None]) @ _MONOMIALS[:, :3] / total_weight[:, None]
        foreground = flow_moments[:, :, 0]
        centroid = moments[:, 1:3] / total_weight
        std = np.sqrt(np.maximum(moments[:, 3:5] / total_weight - np.square(centroid), 0))
        strain = (flow_moments[:, :, 1:] - foreground[:, :, None] * centroid[:, None]) / (std[:, None] + 0.05)
        correlation = (moments[:, 5:] / total_weight - centroid[:, :1] * centroid[:, 1:]) / (
            std[:, :1] * std[:, 1:] + 0.01
        )
        velocities = np.arcsinh(np.concatenate([foreground, background, strain.reshape(-1, 4)], axis=1))
        return np.concatenate([velocities, centroid, std, correlation, np.log(total_weight / _ENERGY_FLOOR)], axis=1)
