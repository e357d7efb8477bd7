"""Options that callers pass unchanged through the stages of the pipeline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PipelineOptions:
    skip_static_frames: bool = True
    """Skip optical flow and frame encoding while the IMU is stationary and the image is static."""
    check_sensors: bool = True
    """Exclude a faulty sensor from the windows, and detect glasses that lie still."""
    smooth_predictions: bool = True


DEFAULT_OPTIONS = PipelineOptions()
PROCESS_ALL_FRAMES = PipelineOptions(skip_static_frames=False)
