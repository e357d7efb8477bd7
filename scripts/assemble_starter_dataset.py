"""Assembles the default model's training set from `glasses-imu` (train, val) and `glasses-streams/train`.

Usage: assemble_starter_dataset.py DATA_DIRECTORY OUTPUT_DIRECTORY. No test clip is read.
"""

import sys
from pathlib import Path

from browline.datasets.dataset import open_dataset
from browline.samples import RATE_HZ

# `up_and_go` is omitted, because it mixes several activities. `computer_use` is a group.
CLASS_DIRECTORIES = {
    "reading": "1_read_book",
    "sit_to_stand": "7_sit_to_stand",
    "walking": "9_walking",
    "picking_up": "15_pick_up_standing",
    "computer": "16_computer_use",
}
CLIP_ROW_COUNT = 16 * RATE_HZ  # as in `glasses-imu`, so that a second of either set has the same weight


def assemble_dataset(data_directory: Path, output_directory: Path) -> None:
    output_directory.mkdir(parents=True)
    subjects_by_path = {}

    def add_clip(class_directory: str, file_name: str, subject: str) -> Path:
        path = output_directory / "sensor" / class_directory / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        subjects_by_path[path] = subject
        return path

    for clip in open_dataset(data_directory / "glasses-imu").training_clips:
        add_clip(clip.imu.parent.name, clip.imu.name, clip.subject).symlink_to(clip.imu.resolve())
    for label, class_directory in CLASS_DIRECTORIES.items():
        if not (logs := sorted(data_directory.glob(f"glasses-streams/train/*_{label}.csv"))):
            sys.exit(f"{data_directory}/glasses-streams/train has no logs of {label}.")
        for log in logs:  # one label covers the entire log, and the name starts with the subject
            header, *rows = log.read_text().splitlines(keepends=True)
            for index in range(len(rows) // CLIP_ROW_COUNT):
                path = add_clip(class_directory, f"{log.stem}_{index:02d}.csv", log.stem.partition("_")[0])
                path.write_text(header + "".join(rows[index * CLIP_ROW_COUNT : (index + 1) * CLIP_ROW_COUNT]))
    (output_directory / "train.txt").write_text(
        "".join(f"{path.parent.name}/{path.stem}\n" for path in subjects_by_path)
    )
    (output_directory / "subjects.csv").write_text(
        "clip,subject\n" + "".join(f"{path.stem},{subject}\n" for path, subject in subjects_by_path.items())
    )


if __name__ == "__main__":
    assemble_dataset(*map(Path, sys.argv[1:]))
