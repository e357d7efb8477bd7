"""Each TBN branch can memorise clips, and can classify from its own modality inside the fused network."""

from statistics import fmean

import numpy as np
import pytest

from browline.datasets.dataset import open_dataset
from browline_host.training.tbn.recipe import TbnRecipe
from tests.support.release_clips import generate_frames, generate_imu_counts, make_tiny_settings
from tests.support.videos import write_video

MODALITIES = ("rgb", "acc", "gyro")
ROW_COUNT = 26


def write_dataset(root, clips):
    """`clips` holds (split, class index, pattern index by modality)."""
    rng, lines = np.random.default_rng(0), {"train": [], "test": []}
    for index, (split, label, patterns) in enumerate(clips):
        name = f"{label + 1}_class{label}/clip{index}"
        (root / "sensor" / name).parent.mkdir(parents=True, exist_ok=True)
        acc, gyro = (generate_imu_counts(patterns[modality], ROW_COUNT, rng) for modality in ("acc", "gyro"))
        np.savetxt(root / "sensor" / f"{name}.csv", np.hstack([acc[:, :3], gyro[:, 3:]]), "%d", ",")
        write_video(
            root / "video" / f"{name}.mp4", generate_frames(patterns["rgb"], 2, rng), rate=1, preset="ultrafast"
        )
        lines[split].append(f"yourdataset_path/data/{name} 2 {ROW_COUNT} {label}")
    for split, split_lines in lines.items():
        (root / f"{split}.txt").write_text("\n".join(split_lines))
    return open_dataset(root)


def measure_accuracy_after_training(dataset, modalities, directory, split, epochs):
    settings = make_tiny_settings(*modalities, epochs=epochs, batch_size=8, learning_rate=0.03, decay_at=())
    recipe = TbnRecipe(dataset, settings, directory, dataset.labels)
    recipe.fit("tbn", recipe.prepare_clips(dataset.splits["train"]))
    clips = recipe.prepare_clips(dataset.splits[split])
    return fmean(label == clip.label for label, clip in zip(recipe.classify(clips), clips, strict=True))


@pytest.mark.parametrize("modality", MODALITIES)
def test_each_branch_overfits_one_clip_per_class(tmp_path, modality):
    clips = [("train", label, dict.fromkeys(MODALITIES, 0) | {modality: label}) for label in range(4)]
    assert (
        measure_accuracy_after_training(
            write_dataset(tmp_path / "data", clips), [modality], tmp_path, "train", epochs=30
        )
        == 1
    )


@pytest.mark.parametrize("modality", MODALITIES)
def test_the_fused_network_learns_a_class_that_only_one_modality_encodes(tmp_path, modality):
    """The other two modalities take every pattern equally often in each class."""
    clips = [
        (split, label, dict.fromkeys(MODALITIES, distractor) | {modality: label})
        for split in ("train", "train", "test")
        for label, distractor in np.ndindex(2, 2)
    ]
    assert (
        measure_accuracy_after_training(
            write_dataset(tmp_path / "data", clips), MODALITIES, tmp_path, "test", epochs=25
        )
        == 1
    )
