"""Measures accuracy and novelty detection after teaching, on subjects who are not in the base model's training set.

Only the encoders of MODEL are used, and they must be untrained. The classifier is fitted to glasses-imu.
A demonstration is a subject's first two clips of a class, concatenated. The test clips are the remaining ones, which
come from the same recording. With --cross-validate, which is how settings are chosen, each fold of the training
subjects replaces the test subjects in turn.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import CLIPS_PER_DEMONSTRATION, create_parser, group_by_subject_and_label, open_named_dataset
from browline.classifier.classifier import predict_clip_class
from browline.classifier.statistics import BaseClassStatistics
from browline.datasets.splits import assign_folds
from browline.errors import InputError
from browline.inference.batches import stack_windows
from browline.model.archive import load_model
from browline.pipeline.fuse import Embedder
from browline.pipeline.options import PipelineOptions
from browline.samples import ImuBatch
from browline.teaching.learner import IncrementalLearner
from browline_export.features.embedding import create_clip_embedder, embed_clips
from browline_export.fitting.cross_validation import fit_classifier
from tests.support.synthetic_data import make_demonstration

FOLD_COUNT = 3


def embed_windows(model, clip):
    windows = Embedder(model.networks, {"imu"}, options=PipelineOptions(check_sensors=False)).embed_readings(
        clip.iter_readings()
    )
    return stack_windows([window.embeddings for window in windows])


def iter_subjects(model, clips):
    """Yield, for each subject, the demonstrations by label and the test clips as (label, windows)."""
    for subject, clips_by_label in group_by_subject_and_label(clips).items():
        demonstrations, test_clips = {}, []
        for label, class_clips in clips_by_label.items():
            values = np.concatenate([clip.read_samples().values for clip in class_clips[:CLIPS_PER_DEMONSTRATION]])
            try:
                demonstrations[label] = make_demonstration(model, [ImuBatch.from_values(values)], {"imu"})
            except InputError as error:
                print(f"{subject}, {label}: {error}")
            test_clips += [(label, embed_windows(model, clip)) for clip in class_clips[CLIPS_PER_DEMONSTRATION:]]
        yield demonstrations, test_clips


def fit_base_discriminants(windows, layout, all_labels):
    """Return a discriminant for each tuple of excluded labels: none, each single label, and five sets of three."""
    exclusions = [(), *((label,) for label in all_labels), *(tuple(all_labels[start::5]) for start in range(5))]
    return {
        labels: fit_classifier(windows[~np.isin(windows.labels, labels)], layout, BaseClassStatistics()).discriminant
        for labels in exclusions
    }


def teach_classes(discriminant, demonstrations, method):
    learner = IncrementalLearner(discriminant)
    for label, demonstration in demonstrations.items():
        learner = learner.learn_demonstration(
            label, demonstration.windows, demonstration.candidates if method == "exemplars" else {}
        )
    return learner.build_classifier()


def is_correct(classifier, label, windows):
    probabilities = np.array([prediction.probabilities for prediction in classifier.predict_batch(windows)])
    return classifier.labels[predict_clip_class(probabilities)] == label


def iter_accuracy_metrics(classifier, test_clips):
    for label, windows in test_clips:
        yield "accuracy", is_correct(classifier, label, windows)
        for prediction in classifier.predict_batch(windows):
            yield "known windows rejected", not prediction.is_in_distribution
            yield "mean confidence", prediction.probabilities.max()
            yield "window accuracy", classifier.labels[prediction.probabilities.argmax()] == label


def iter_new_class_metrics(before, after, new_label, test_clips):
    for label, windows in test_clips:
        if label == new_label:
            yield "recall of a new class", is_correct(after, label, windows)
        else:
            yield "accuracy loss on old classes", is_correct(before, label, windows) - is_correct(after, label, windows)


def compute_metrics(cases, method):
    """Each of `cases` pairs the base discriminants with a subject who is not in their training set."""
    metrics, novelty_scores = defaultdict(list), defaultdict(list)
    for discriminants, (demonstrations, test_clips) in cases:
        for excluded, discriminant in discriminants.items():
            base_demonstrations = {label: demonstrations[label] for label in demonstrations if label not in excluded}
            classifiers = {
                "base classes not taught": teach_classes(discriminant, {}, method),
                "base classes taught": teach_classes(discriminant, base_demonstrations, method),
            }
            for condition, classifier in classifiers.items():
                if not excluded:
                    for name, value in iter_accuracy_metrics(classifier, test_clips):
                        metrics[f"{name}, {condition}"].append(value)
                elif len(excluded) > 1:
                    novelty_scores[condition, excluded] += [
                        (label in excluded, prediction.novelty)
                        for label, windows in test_clips
                        for prediction in classifier.predict_batch(windows)
                    ]
                elif (new_label := excluded[0]) in demonstrations:
                    is_base_taught = condition == "base classes taught"
                    selected = demonstrations if is_base_taught else {new_label: demonstrations[new_label]}
                    after = teach_classes(discriminant, selected, method)
                    for name, value in iter_new_class_metrics(classifier, after, new_label, test_clips):
                        metrics[f"{name}, {condition}"].append(value)
    for (condition, _), pairs in novelty_scores.items():
        is_unknown, scores = map(np.array, zip(*pairs, strict=True))
        metrics[f"AUROC for unknown, {condition}"].append(roc_auc_score(is_unknown, scores))
        metrics[f"unknown windows rejected, {condition}"].append((scores[is_unknown] > 0).mean())
    return {name: float(np.mean(values)) for name, values in sorted(metrics.items())}


def build_cases(model, cross_validate):
    dataset = open_named_dataset("glasses-imu")
    clips = dataset.training_clips
    folds = assign_folds(clips)
    windows = embed_clips(clips, folds, create_clip_embedder(len(clips), model.networks, model.checksum, seed=0))
    splits = [(windows, dataset.get_split("test"))]
    if cross_validate:
        splits = [
            (
                windows[windows.folds % FOLD_COUNT != held_out_fold],
                [clip for clip, fold in zip(clips, folds, strict=True) if fold % FOLD_COUNT == held_out_fold],
            )
            for held_out_fold in range(FOLD_COUNT)
        ]
    cases = []
    for training_windows, held_out_clips in splits:
        discriminants = fit_base_discriminants(training_windows, model.layout, list(dataset.labels))
        cases += [(discriminants, subject) for subject in iter_subjects(model, held_out_clips)]
    return cases


def main():
    parser = create_parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--cross-validate", action="store_true")
    arguments = parser.parse_args()
    cases = build_cases(load_model(arguments.model), arguments.cross_validate)
    for method in ("exemplars", "stats"):
        print(method)
        for name, value in compute_metrics(cases, method).items():
            print(f"  {name:58} {value:.3f}")


if __name__ == "__main__":
    main()
