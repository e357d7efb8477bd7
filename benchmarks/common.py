"""Code that several benchmarks share."""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

from browline.datasets.dataset import open_dataset

ROOT = Path(__file__).resolve().parents[1]
CLI = [sys.executable, "-m", "browline"]
CLIPS_PER_DEMONSTRATION = 2


def create_parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def get_data_path(*parts):
    if not os.environ.get("BROWLINE_DATA"):
        sys.exit(f"BROWLINE_DATA is not set. Set it to a directory that contains {'/'.join(parts)}.")
    return Path(os.environ["BROWLINE_DATA"], *parts)


def open_named_dataset(name):
    return open_dataset(get_data_path(name))


def group_by_subject_and_label(clips):
    """Return {subject: {label: clips}}, with each list sorted by clip name."""
    groups = defaultdict(lambda: defaultdict(list))
    for clip in sorted(clips, key=lambda clip: clip.name):
        groups[clip.subject][clip.label].append(clip)
    return groups


def enforce_budget(violations):
    """Exit with status 1 if `violations`, a list of messages, is not empty."""
    if violations:
        sys.exit("\n".join(f"Over budget: {message}" for message in violations))
