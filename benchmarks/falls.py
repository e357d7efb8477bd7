"""Trains and exports a model on `head-falls` with default options, and runs it on the trials of the test people."""

import tempfile
from pathlib import Path

from benchmarks.common import create_parser, get_data_path
from browline.datasets.dataset import open_dataset
from browline.evaluation.gesture_scores import GestureScore
from browline.evaluation.streams import evaluate_streams
from browline.model.archive import load_model
from tests.support.cli import invoke_cli


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--label", default="fall", help="the gesture to count in the other trials")
    label, root = parser.parse_args().label, get_data_path("head-falls")
    with tempfile.TemporaryDirectory() as directory:
        run_directory, model_path = Path(directory, "run"), Path(directory, "model.brow")
        print(invoke_cli("train", root, "-o", run_directory).stdout, end="")
        invoke_cli("export", run_directory, "-o", model_path)
        model, dataset = load_model(model_path), open_dataset(root)
    streams = dataset.get_streams("test")
    scores = [evaluate_streams(model, [stream], dataset.gesture_labels).by_gesture for stream in streams]
    for name in model.gestures.labels:
        total = sum((score[name] for score in scores), GestureScore())
        print(
            f"{name}: {len(total.delays_s)} of {len(total.delays_s) + len(total.false_negatives)} detected, "
            f"{len(total.false_positives)} false detections"
        )
    is_reported = [
        bool(score[label].false_positives)
        for stream, score in zip(streams, scores, strict=True)
        if all(span.label != label for span in stream.spans)
    ]
    print(f"{label} was reported in {sum(is_reported)} of {len(is_reported)} other trials")


if __name__ == "__main__":
    main()
