"""Generated clips for SegCodeNet, and a fake segmenter that detects their objects by colour."""

import json
from itertools import count, product
from unittest import mock

import cv2
import numpy as np
from click.testing import CliRunner

from browline.cli.main import main
from browline.datasets.dataset import open_dataset
from browline_host.masks.objects import PAPER_TABLE
from browline_host.masks.segmenters import SEGMENTERS, Detection, get_mask_shape, segment_frame
from browline_host.masks.store import MaskConfig, MaskStore
from browline_host.training.architectures import train_run
from browline_host.training.segcodenet.run import create_inference_function, load_streams
from browline_host.training.settings import TrainSettings

IMAGE_SIZE = 32
TINY_BACKBONE = "test_resnet:random"
OBJECTS = {"drinking": "cup", "washing": "sink", "typing": "keyboard"}
COLOURS = {"cup": (250, 30, 30), "sink": (30, 250, 30), "keyboard": (30, 30, 250)}


def draw_scene(rng, name=None):
    """Draw a random grey background with a square in the colour of the object `name`."""
    image = cv2.resize(rng.integers(60, 160, (4, 4, 3), np.uint8), (IMAGE_SIZE, IMAGE_SIZE))
    if name:
        top, left = rng.integers(0, IMAGE_SIZE // 2, 2)
        image[top : top + IMAGE_SIZE // 2, left : left + IMAGE_SIZE // 2] = COLOURS[name]
    return image


def segment_by_colour(rgb, object_names):
    resized = cv2.resize(rgb, get_mask_shape(rgb)[::-1], interpolation=cv2.INTER_NEAREST)
    detections = (
        Detection(name, cv2.inRange(resized, colour, colour) > 0)
        for name, colour in COLOURS.items()
        if name in object_names
    )
    return [detection for detection in detections if detection.pixels.any()]


def write_clips(root, draw_frame, *, people=6, clips=2, frames=3, seed=0):
    """Write image directories in FPV-O's layout.

    `draw_frame(rng, label)` draws each frame. The last subject is the test split.
    """
    rng, lines = np.random.default_rng(seed), {"train": [], "test": []}
    for index, label in enumerate(OBJECTS, 1):
        for person, repetition in np.ndindex(people, clips):
            directory = root / label / f"{person}_{repetition}_{label}"
            directory.mkdir(parents=True)
            for frame in range(frames):
                cv2.imwrite(str(directory / f"{frame + 1}.png"), draw_frame(rng, label)[..., ::-1])
            lines["test" if person == people - 1 else "train"].append(f"{label}/{directory.name} {index}")
    for split, split_lines in lines.items():
        (root / f"{split}.txt").write_text("\n".join(split_lines))
    return root


def measure_attention(root, informative_stream, *, frames=2, informative_count=2, seed=0, epochs=50):
    """Train on clips whose class is visible only in `informative_count` frames of `informative_stream`.

    Return the test accuracy, the mean gates, and the mean attention on the informative and the other frames.
    """
    informative_frames, frame_counter = {}, count()

    def draw_frame(rng, label):
        clip, frame = divmod(next(frame_counter), frames)
        informative_frames.setdefault(clip, rng.permutation(frames)[:informative_count])
        return draw_scene(
            rng, OBJECTS[label] if informative_stream == "rgb" and frame in informative_frames[clip] else None
        )

    dataset = open_dataset(write_clips(root / "clips", draw_frame, people=6, clips=8, frames=frames, seed=seed))
    sorted_clips = sorted(dataset.clips, key=lambda clip: (list(OBJECTS).index(clip.label), clip.name))
    informative_frames = {
        clip: np.isin(range(frames), informative_frames[index]) for index, clip in enumerate(sorted_clips)
    }
    store, rng = MaskStore(MaskConfig.with_defaults(None, None)), np.random.default_rng([seed, 1])
    for clip, frame in product(dataset.clips, range(frames)):
        name = OBJECTS[clip.label] if informative_frames[clip][frame] else None
        name = name if informative_stream == "mask" else rng.choice(list(COLOURS))
        store.write(clip, frame, segment_frame(segment_by_colour, draw_scene(rng, name), PAPER_TABLE)[::14, ::14])

    settings = TrainSettings(
        arch="segcodenet",
        masks="teacher",
        backbone=TINY_BACKBONE,
        size=IMAGE_SIZE,
        hidden=32,
        epochs=epochs,
        fine_tune_epochs=0,
        batch_size=16,
        learning_rate=0.03,
        seed=seed,
    )
    result = train_run(root / "clips", root / "run", settings)
    test = dataset.get_split("test")
    outputs = list(map(create_inference_function(load_streams(root / "run", result.run), result.weights), test))
    attention, is_informative = (
        np.array([output.attention[0] for output in outputs]),
        np.array([informative_frames[clip] for clip in test]),
    )
    rgb_gate, mask_gate = np.mean([output.gates[0] for output in outputs], 0).tolist()
    is_correct = [
        dataset.labels[output.logits.argmax()] == clip.label for output, clip in zip(outputs, test, strict=True)
    ]
    return {
        "accuracy": float(np.mean(is_correct)),
        "rgb_gate": rgb_gate,
        "mask_gate": mask_gate,
        "attention_where_shown": float(attention[is_informative].mean()),
        "attention_elsewhere": float(attention[~is_informative].mean()) if informative_count < frames else None,
        "peaks_where_shown": float(is_informative[range(len(test)), attention.argmax(1)].mean()),
    }


def invoke_json(*args, exit_code=0):
    """Run the command in this process, where the segmenter can be mocked and torch is already imported."""
    with mock.patch.dict(SEGMENTERS, {"detr-sam": lambda: segment_by_colour}):
        result = CliRunner().invoke(main, [*map(str, args), "--json"], catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result.stderr if exit_code else json.loads(result.stdout)


def draw_labelled_scene(rng, label):
    return draw_scene(rng, OBJECTS[label])
