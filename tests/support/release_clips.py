"""Generated data sets in the layout of the UESTC-MMEA-CL release.

The class determines the colour and the IMU signal.
"""

from datetime import datetime, timedelta

import numpy as np

from browline_host.training.settings import TrainSettings
from tests.support.videos import write_video

TINY_BACKBONE = "test_resnet:random"
LABELS = ("walking", "reading", "cut_fruits", "cooking")


def make_tiny_settings(*modalities, **settings):
    rgb_settings = {"backbone": TINY_BACKBONE, "size": 32} if "rgb" in modalities else {}
    return TrainSettings(arch="tbn", modalities=modalities, **{"epochs": 1} | rgb_settings | settings)


def generate_imu_counts(class_index, rows, rng):
    """Return raw IMU counts. `class_index` determines the tilt, the rotation axis and the frequency."""
    values = rng.normal(0, 60, (rows, 6))
    values[:, :3] += 8192 * np.array([np.sin(0.4 * class_index), 0, np.cos(0.4 * class_index)])
    values[:, 3 + class_index % 3] += 900 * np.sin(np.arange(rows) * 0.25 * (1 + class_index // 3) + rng.uniform(0, 6))
    return values.round()


def generate_frames(class_index, count, rng, shape=(32, 48), contrast=10):
    colour = np.array([class_index % 2, class_index // 2 % 2, class_index // 4 % 2]) * 160 + 40 + rng.normal(0, 8, 3)
    image = (colour + rng.normal(0, contrast, (*shape, 3))).clip(0, 255).astype(np.uint8)
    return [np.roll(image, frame, 1) for frame in range(count)]


def write_release(root, labels=LABELS, *, train=6, test=2, rows=50, video=True, contrast=10):
    """Write two clips per class and day, 30 s apart. The last `test` clips of each class form the test split."""
    rng, lines = np.random.default_rng(0), {"train": [], "test": []}
    for class_index, label in enumerate(labels):
        directory = f"{class_index + 1}_{label}"
        (root / "sensor" / directory).mkdir(parents=True)
        for repetition in range(train + test):
            time = datetime(2020, 12, 1, 9) + timedelta(days=repetition // 2, seconds=30 * (repetition % 2))
            clip = f"{directory}/{directory}_{time:%Y_%m_%d_%H_%M_%S}"
            np.savetxt(root / "sensor" / f"{clip}.csv", generate_imu_counts(class_index, rows, rng), "%d", ",")
            if video:
                frames = generate_frames(class_index, rows, rng, contrast=contrast)
                write_video(root / "video" / f"{clip}.mp4", frames, preset="ultrafast")
            lines["train" if repetition < train else "test"].append(
                f"yourdataset_path/data/{clip} {rows} {rows} {class_index}"
            )
    for split, split_lines in lines.items():
        (root / f"{split}.txt").write_text("\n".join(split_lines))
    return root
