"""Counts the windows of finger-gestures that exceed the default novelty threshold, for known and unknown gestures."""

import tempfile

from benchmarks.common import create_parser, get_data_path, open_named_dataset
from browline import Glasses


def main():
    parser = create_parser(__doc__)
    parser.add_argument("model", help="a model that was trained on finger-gestures")
    model_path = parser.parse_args().model
    videos_by_group = {
        "known": [clip.video for clip in open_named_dataset("finger-gestures").get_split("test")],
        "unknown": get_data_path("finger-gestures", "unknown").iterdir(),
    }
    with tempfile.TemporaryDirectory() as state_directory:
        glasses = Glasses(model_path, state=state_directory)
        for group, paths in videos_by_group.items():
            activities = [decision.activity for path in paths for decision in glasses.recognise(camera=path)]
            count, total = activities.count(None), len(activities)
            print(f"{group} gestures: {count} of {total} windows are classified as unknown ({count / total:.1%})")


if __name__ == "__main__":
    main()
