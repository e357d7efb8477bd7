"""Each SegCodeNet stream can memorise clips, and can classify a motion that no single frame shows."""

import numpy as np
import pytest
import torch

from browline_host.training.segcodenet.stages import ClipClassifier, compute_accuracy
from browline_host.training.trainer import ExampleSet, Stage, Trainer, make_cosine_schedule
from browline_models.segcodenet.network import MASK, RGB, Extractor, SequenceClassifier
from tests.support.mask_clips import IMAGE_SIZE, TINY_BACKBONE, draw_scene

FRAME_COUNT = 3


def draw_extending_bar(rng, direction):
    """Direction 1 is direction 0 in reverse order, so both classes contain the same frames."""
    frames, top = np.zeros((FRAME_COUNT, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8), rng.integers(IMAGE_SIZE - 16)
    for frame, length in zip(frames, (4, 16, 28), strict=True):
        frame[top : top + 16, :length] = 255
    return frames[::-1].copy() if direction else frames


def make_examples(videos_by_stream, labels):
    def load_example(index, _rng):
        videos = {stream: videos[index] for stream, videos in videos_by_stream.items()}
        return videos | {"valid": np.ones(FRAME_COUNT, np.float32), "label": labels[index]}

    return ExampleSet(range(len(labels)), load_example)


def measure_accuracy_after_training(directory, streams, training_set, test_set, class_count, epochs):
    torch.manual_seed(0)
    extractors = {name: Extractor(TINY_BACKBONE) for name in streams}
    network = ClipClassifier(
        SequenceClassifier({name: extractor.width for name, extractor in extractors.items()}, class_count, 32),
        extractors,
    )
    stage = Stage(
        name="all",
        epochs=epochs,
        rate_schedule=make_cosine_schedule(epochs),
        batch_size=12,
        create_optimisers=lambda: [torch.optim.Adam(network.parameters(), 0.005)],
    )
    trainer = Trainer(directory, seed=0)
    trainer.fit(network, training_set, stage)
    return compute_accuracy(trainer, network, test_set, batch_size=12)


def test_a_stream_overfits_random_scenes(tmp_path):
    rng = np.random.default_rng(0)
    examples = make_examples({RGB: [np.stack([draw_scene(rng)] * FRAME_COUNT) for _ in range(6)]}, range(6))
    assert measure_accuracy_after_training(tmp_path, [RGB], examples, examples, class_count=6, epochs=60) == 1


@pytest.mark.parametrize(("informative", "distractor"), [(RGB, MASK), (MASK, RGB)])
def test_each_stream_learns_the_direction_of_a_motion(tmp_path, informative, distractor):
    rng, labels = np.random.default_rng(0), [0, 1] * 24
    directions_by_stream = {informative: labels, distractor: [0, 0, 1, 1] * 12}
    training_set, test_set = (
        make_examples(
            {
                name: [draw_extending_bar(rng, direction) for direction in directions]
                for name, directions in directions_by_stream.items()
            },
            labels,
        )
        for _ in range(2)
    )
    assert (
        measure_accuracy_after_training(tmp_path, [RGB, MASK], training_set, test_set, class_count=2, epochs=20) > 0.9
    )
