"""Adds known shifts to the IMU timestamps of real recordings, and prints the error of the estimated clock offset."""

from benchmarks.common import create_parser, get_data_path
from browline.calibration.image_motion import MotionTracker
from browline.calibration.offset import measure_offset
from browline.errors import CheckFailedError
from browline.logs import read_imu_log
from browline.recordings.video import read_frames

MAX_SHIFT_MS = 300


def measure_recording(directory, shifts_ms):
    tracker = MotionTracker()
    motions = [motion for frame in read_frames(directory / "video.mp4") if (motion := tracker.track_frame(frame))]
    samples = read_imu_log(directory / "imu.csv").samples
    offsets, errors = {}, {}
    for shift_ms in shifts_ms:
        try:
            offsets[shift_ms] = measure_offset(motions, samples.shift_time(shift_ms * 1_000_000))
        except CheckFailedError as error:
            errors[shift_ms] = error
    print(f"{directory.name}: {len(errors)} of {len(shifts_ms)} shifts rejected; {offsets.get(0) or errors[0]}")
    if 0 in offsets:
        max_error_ms = max(abs(offset.ms - shift_ms - offsets[0].ms) for shift_ms, offset in offsets.items())
        print(f"  maximum error: {max_error_ms:.1f} ms")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--step-ms", type=int, default=25, choices=[25, 100, 300])
    shifts_ms = range(-MAX_SHIFT_MS, MAX_SHIFT_MS + 1, parser.parse_args().step_ms)
    for directory in sorted(get_data_path("recordings").iterdir()):
        measure_recording(directory, shifts_ms)


if __name__ == "__main__":
    main()
