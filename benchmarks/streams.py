"""Measures a model's stream metrics on glasses-streams, and how often it gives null on movements that it never saw."""

from pathlib import Path

from benchmarks.common import create_parser, open_named_dataset
from browline.classifier.taxonomy import Taxonomy
from browline.evaluation.stream_report import format_stream_summary
from browline.evaluation.streams import evaluate_streams
from browline.model.archive import DEFAULT_MODEL_PATH, load_model

# up_and_go mixes rising, walking, turning and sitting, and its parts are not labelled.
LABEL_MAP = {"reading": "read_book", "computer": "computer_use", "picking_up": "pick_up_standing", "up_and_go": None}
COMPUTER_GROUP = {"computer_use": ("computer_typing", "computer_browsing")}


def select_streams(dataset, split, is_selected):
    return [stream for stream in dataset.get_streams(split) if any(is_selected(span.label) for span in stream.spans)]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=[DEFAULT_MODEL_PATH], help="default: the default model")
    parser.add_argument("--split", default="test")
    parser.add_argument("--fall-label", default="fall")
    arguments = parser.parse_args()
    activities, moves, falls = map(open_named_dataset, ("glasses-streams", "head-events", "head-falls"))
    for path in arguments.models:
        model = load_model(path)
        # A model without groups is scored in the same way: either computer class is correct for the label computer.
        taxonomy = None if model.classifier.taxonomy.groups else Taxonomy(model.classifier.labels, COMPUTER_GROUP)
        streams = select_streams(activities, arguments.split, lambda label: label != "up_and_go")
        score = evaluate_streams(model, streams, label_map=LABEL_MAP, taxonomy=taxonomy)
        print(f"{path}\nglasses-streams:", *format_stream_summary(score))
        print(f"desk_work in {score.output_fractions.get('desk_work', 0):.1%} of decisions")
        for name, dataset, streams in (
            ("head-events", moves, moves.get_streams(arguments.split)),
            (
                "the falls of head-falls",
                falls,
                select_streams(falls, arguments.split, lambda label: label == arguments.fall_label),
            ),
        ):
            score = evaluate_streams(model, streams, dataset.gesture_labels)
            print(f"{name}: null in {score.null_fraction:.1%} of {score.decision_count} decisions", flush=True)


if __name__ == "__main__":
    main()
