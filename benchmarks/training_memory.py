"""Measures resident memory over one epoch of `tbn`, on a generated data set with UESTC-MMEA-CL's 6,522 clips.

Each clip is 17 s of video and IMU in the release's layout. The images and the backbone are tiny, to limit the run to a
few minutes. That lowers the baseline memory but does not affect the part that could grow with the clip count.
"""

import argparse
import os
import tempfile
from pathlib import Path

import psutil

from browline.datasets.dataset import open_dataset
from browline_host.continual import paper
from browline_host.training.tbn.recipe import TbnRecipe
from browline_host.training.trainer import cross_entropy
from tests.support.release_clips import make_tiny_settings, write_release


def generate_dataset(root, clip_count, row_count):
    """Write one clip per class and hard-link it under many names."""
    source_clips = open_dataset(write_release(root, paper.CLASSES, train=1, test=0, rows=row_count)).clips
    (root / "train.txt").unlink()
    (root / "test.txt").write_text("\n".join(f"{clip.imu.parent.name}/{clip.name}" for clip in source_clips))
    for index in range(clip_count):
        for file in source_clips[index % len(source_clips)].files:
            file.with_stem(f"copy_{index}").hardlink_to(file)
    return open_dataset(root)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=6522)
    parser.add_argument("--rows", type=int, default=425)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["BROWLINE_CACHE"] = f"{temporary_directory}/cache"
        dataset, process, resident_mb = (
            generate_dataset(Path(temporary_directory, "data"), arguments.clips, arguments.rows),
            psutil.Process(),
            [],
        )

        def compute_loss_and_record_memory(network, batch):
            resident_mb.append(process.memory_info().rss / 1e6)
            return cross_entropy(network, batch)

        recipe = TbnRecipe(
            dataset, make_tiny_settings("rgb", "acc", "gyro"), Path(temporary_directory, "run"), dataset.labels
        )
        initial_mb = process.memory_info().rss / 1e6
        clips = recipe.prepare_clips(dataset.splits["train"])
        print(f"Preparing {len(clips)} clips: from {initial_mb:.0f} to {process.memory_info().rss / 1e6:.0f} MB")
        recipe.fit("epoch", clips, compute_loss_and_record_memory)
    peaks_mb = [
        max(resident_mb[len(resident_mb) * tenth // 10 : len(resident_mb) * (tenth + 1) // 10]) for tenth in range(10)
    ]
    print("Peak in each tenth of the epoch, MB:", *(f"{peak_mb:.0f}" for peak_mb in peaks_mb))


if __name__ == "__main__":
    main()
