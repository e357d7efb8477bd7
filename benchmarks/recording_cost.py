"""Measures `record` on real video and IMU data in real time: CPU, file size, and the data that a power loss loses."""

import tempfile
import threading
import time
from pathlib import Path

import cv2
from mcap.reader import make_reader

from benchmarks.common import create_parser, get_data_path
from browline.feeds.feed import play_readings
from browline.feeds.recorder import Recorder
from browline.logs import read_imu_log
from browline.readings import merge_readings
from browline.recordings.reader import open_recording
from browline.recordings.video import read_frames
from browline.samples import FRAME_SIZE, PERIOD_NS, SECOND_NS, Frame, get_end_ns


def load_readings(directory, duration_s):
    """Return the frames, decoded to 640x480 at 25 fps as a camera delivers them, and the IMU samples."""
    frames = []
    for frame in read_frames(directory / "video.mp4"):
        if frame.t_ns >= duration_s * SECOND_NS:
            break
        if frame.t_ns >= (len(frames) - 0.5) * PERIOD_NS:
            image = cv2.resize(frame.rgb, FRAME_SIZE, interpolation=cv2.INTER_AREA)
            frames.append(Frame(len(frames) * PERIOD_NS, image))
    samples = read_imu_log(directory / "imu.csv").samples
    samples = samples.shift_time(-int(samples.t_ns[0]))
    return frames, samples[: int(samples.t_ns.searchsorted(frames[-1].t_ns))]


def measure_recording(title, frames, samples, output_directory):
    start_s, file_sizes = time.process_time(), []
    recorder = Recorder(output_directory, ["camera", "imu"])
    for reading in filter(None, play_readings(merge_readings(frames, [samples]), threading.Event(), fast=False)):
        recorder.push(reading)
        file_sizes.append((get_end_ns(reading), recorder.get_status().bytes))
    status = recorder.finish()
    cpu_s = time.process_time() - start_s

    with status.path.open("rb") as file:
        message_count = sum(1 for _ in make_reader(file, validate_crcs=True).iter_messages())
    expected_count = len(frames) + 2 * len(samples)
    assert message_count == expected_count, f"the mcap library reads {message_count} of {expected_count} messages"
    chunks, max_unwritten_s = open_recording(status.path).chunks, 0
    for now_ns, file_size in file_sizes:
        written_chunks = [chunk for chunk in chunks if chunk.offset + chunk.length <= file_size]
        written_ns = max([chunk.last_ns - chunks[0].first_ns for chunk in written_chunks], default=0)
        max_unwritten_s = max(max_unwritten_s, (now_ns - written_ns) / SECOND_NS)
    print(
        f"{title:26} IMU at {len(samples) / status.seconds:3.0f} Hz  {cpu_s / status.seconds:5.1%} of a core  "
        f"{status.bytes / 1e6 / status.seconds * 60:5.1f} MB a minute  at most {max_unwritten_s:.2f} s unwritten"
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="the duration of each recording")
    duration_s = parser.parse_args().seconds
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        for name in ("box-carrying", "stabilised-walk"):
            frames, samples = load_readings(get_data_path("recordings", name), duration_s)
            measure_recording(name, frames, samples, Path(directory))
            measure_recording(f"{name}, IMU only", [], samples, Path(directory))


if __name__ == "__main__":
    main()
