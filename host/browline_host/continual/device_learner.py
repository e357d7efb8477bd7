"""The `exemplars` and `stats` methods, which use the device's incremental learner.

The window duration and int8 ranges come from the first step's clips only. The encoders are not trained.
"""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from browline.classifier.classifier import predict_clip_class
from browline.classifier.statistics import BaseClassStatistics
from browline.datasets.clip import Clip
from browline.datasets.dataset import map_valid_clips
from browline.datasets.splits import assign_folds
from browline.inference.networks import EmbeddingsByName, Networks
from browline.teaching import learner as device
from browline_export.convert.export_run import load_calibration_signals
from browline_export.convert.to_int8 import quantise_graphs
from browline_export.convert.to_onnx import export_float_graphs, hash_frame_encoders
from browline_export.features.embedding import ClipEmbedder, create_clip_embedder, embed_clips
from browline_export.fitting.cross_validation import FoldScores, LabelledWindows, fit_classifier
from browline_host.continual.protocol import ContinualExperiment, ContinualLearner
from browline_host.training.fusion import build_config
from browline_models.fusion.assembly import build_fusion_model


class StatsLearner(ContinualLearner):
    embedder: ClipEmbedder
    learner: device.IncrementalLearner

    def __init__(self, experiment: ContinualExperiment, directory: Path) -> None:
        super().__init__(experiment, directory)
        self._statistics = BaseClassStatistics()
        self._fold_scores: tuple[FoldScores, ...] = ()
        self._ids = count()
        self._test_windows: dict[Clip, EmbeddingsByName] = {}

    def learn_classes(self, new_classes: Sequence[str], clips: Sequence[Clip]) -> None:
        is_first_step = not self._statistics.labels
        if is_first_step:
            self.embedder = self._create_embedder(clips)
        examples = embed_clips(clips, assign_folds(clips, self.experiment.settings.split_by), self.embedder)
        # The clips come from many subjects, so they are also added to the base class statistics.
        fit_result = fit_classifier(
            examples, self.embedder.networks.layout, self._statistics.add_labels(new_classes), self._fold_scores
        )
        self._statistics, self._fold_scores = fit_result.discriminant.statistics, fit_result.fold_scores
        self.learner = device.IncrementalLearner(
            fit_result.discriminant, () if is_first_step else self.learner.user_classes, self.experiment.exemplar_budget
        )
        for label in new_classes:
            self._teach_class(label, examples[(examples.labels == label) & examples.is_unaugmented], clips)

    def predict(self, clips: Sequence[Clip]) -> Sequence[str | None]:
        unaugmented_embedder = ClipEmbedder(self.embedder.networks, self.embedder.encoder_hash, self.embedder.seed)
        uncached_clips = [clip for clip in clips if clip not in self._test_windows]
        self._test_windows |= {
            clip: windows
            for clip, (windows,) in map_valid_clips(
                uncached_clips, unaugmented_embedder.embed_clip, "Embedding test clips"
            )
        }
        classifier = self.learner.build_classifier()
        predictions = {
            clip: classifier.predict_batch(self._test_windows[clip]) for clip in clips if clip in self._test_windows
        }
        return [
            classifier.labels[
                predict_clip_class(np.array([prediction.probabilities for prediction in predictions[clip]]))
            ]
            if clip in predictions
            else None
            for clip in clips
        ]

    def get_metadata(self) -> dict[str, Any]:
        layout = self.embedder.networks.layout
        exemplar_count = sum(len(user_class.exemplar_ids) for user_class in self.learner.user_classes)
        return {"modalities": list(layout.modalities), "window_s": layout.window_s, "exemplars": exemplar_count}

    def _create_embedder(self, clips: Sequence[Clip]) -> ClipEmbedder:
        deployable = build_fusion_model(build_config(self.experiment.dataset, clips, self.experiment.settings))
        graphs = quantise_graphs(
            deployable.layout, export_float_graphs(deployable), load_calibration_signals(clips, deployable.layout)
        )
        networks = Networks.from_onnx(deployable.layout, graphs)
        clip_count = len(self.experiment.dataset.splits["train"])
        return create_clip_embedder(
            clip_count, networks, hash_frame_encoders(graphs, networks), self.experiment.settings.seed
        )

    def _teach_class(self, label: str, examples: LabelledWindows, clips: Sequence[Clip]) -> None:
        candidates = {next(self._ids): row for row in range(len(examples.labels))} if self.stores_exemplars else {}
        wearer_count = len({clip.subject or clip.name for clip in clips if clip.label == label})
        self.learner = self.learner.learn_demonstration(label, examples.embeddings, candidates, wearer_count)


class ExemplarLearner(StatsLearner):
    stores_exemplars = True
