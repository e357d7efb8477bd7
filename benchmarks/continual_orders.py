"""Compares `exemplars` and `stats` over five class orders with a classifier fitted jointly on the same encoders.

    python -m benchmarks.continual_orders NAME

Uses three classes per step and ten exemplars per class. Each step's statistics do not depend on the method, so one
pass scores both: `stats` is the same learner without its exemplars.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from browline.classifier.statistics import BaseClassStatistics
from browline.datasets.dataset import open_dataset
from browline.datasets.splits import assign_folds
from browline.teaching.learner import IncrementalLearner
from browline_export.features.embedding import embed_clips
from browline_export.fitting.cross_validation import fit_classifier
from browline_host.continual.device_learner import ExemplarLearner
from browline_host.continual.protocol import ContinualExperiment, compute_average_accuracy, compute_average_forgetting
from browline_host.training.settings import TrainSettings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name")
parser.add_argument("--orders", type=int, default=5)
arguments = parser.parse_args()

dataset = open_dataset(Path(os.environ["BROWLINE_DATA"], arguments.name))
train, test = dataset.splits["train"], dataset.splits["test"]


def score_by_step(method, learner, steps):
    """Return the accuracy on each step's classes, with `learner` substituted for `method.learner`."""
    original_learner, method.learner = method.learner, learner
    clips = [clip for clip in test if any(clip.label in step for step in steps)]
    predictions = dict(zip(clips, method.predict(clips), strict=True))
    method.learner = original_learner
    return [
        fmean(prediction == clip.label for clip, prediction in predictions.items() if clip.label in step)
        for step in steps
    ]


results = []
for seed in range(arguments.orders):
    order = tuple(np.random.default_rng(seed).permutation(dataset.labels).tolist())
    experiment = ContinualExperiment(
        dataset, TrainSettings(), "exemplars", order, classes_per_step=3, exemplar_budget=10 * len(order)
    )
    method, scores = ExemplarLearner(experiment, Path()), {"exemplars": [], "stats": []}
    for step_number, classes in enumerate(experiment.steps, 1):
        method.learn_classes(classes, [clip for clip in train if clip.label in classes])
        without_exemplars = tuple(
            replace(user_class, exemplars={}, exemplar_ids=()) for user_class in method.learner.user_classes
        )
        for name, learner in {
            "exemplars": method.learner,
            "stats": replace(method.learner, user_classes=without_exemplars),
        }.items():
            scores[name].append(score_by_step(method, learner, experiment.steps[:step_number]))
    joint_fit = fit_classifier(
        embed_clips(train, assign_folds(train), method.embedder), method.embedder.networks.layout, BaseClassStatistics()
    )
    joint = fmean(score_by_step(method, IncrementalLearner(joint_fit.discriminant), experiment.steps))
    results.append(
        [
            *(
                metric(rows)
                for rows in scores.values()
                for metric in (compute_average_accuracy, compute_average_forgetting)
            ),
            joint,
        ]
    )
    print(f"order {seed}:", np.round(results[-1], 3), flush=True)
print("exemplars A {:.1%} F {:.1%}; stats A {:.1%} F {:.1%}; all at once A {:.1%}".format(*np.mean(results, 0)))
