"""Converts each window into a decision: `not_worn`, or the classifier's prediction, smoothed and named."""

from browline.classifier.classifier import Classifier
from browline.classifier.smoothing import PredictionSmoother
from browline.decisions import NOT_WORN, Decision
from browline.pipeline.align import TICK_NS
from browline.pipeline.fuse import WindowEmbeddings
from browline.pipeline.options import PipelineOptions
from browline.samples import SECOND_NS, SensorName


class DecisionMaker:
    def __init__(self, window_s: float, options: PipelineOptions) -> None:
        self._window_s, self._options = window_s, options
        self._smoother: PredictionSmoother | None = None
        self._smoother_inputs: tuple[Classifier, frozenset[SensorName]] | None = None
        self._last_smoothed_ns = 0

    def make_decision(self, classifier: Classifier, window: WindowEmbeddings) -> Decision:
        sensors = tuple(sorted(window.sensors))
        activity: str | None
        if window.is_lying_still and classifier.detects_not_worn:
            prediction = classifier.uninformed_prediction._replace(novelty=0.0)
            activity, confidence, sensors = NOT_WORN, 1.0, ("imu",)
        else:
            prediction = classifier.predict(window.embeddings)
            # The threshold is 0 in format 1, whose decisions are unsmoothed.
            if self._options.smooth_predictions and classifier.threshold > 0:
                prediction = self._get_smoother(classifier, window).smooth_prediction(prediction)
            activity, confidence = classifier.select_name(prediction)
        return Decision(
            t=window.t_ns / SECOND_NS,
            activity=activity,
            confidence=confidence,
            sensors=sensors,
            probabilities=dict(zip(classifier.labels, prediction.probabilities.tolist(), strict=True)),
            novelty=prediction.novelty,
            faults=window.faults,
            groups=classifier.taxonomy.groups,
        )

    def _get_smoother(self, classifier: Classifier, window: WindowEmbeddings) -> PredictionSmoother:
        """Return a new smoother after a gap or `not_worn`, and after a change of the classifier or the sensors."""
        inputs, is_consecutive = (classifier, window.sensors), window.t_ns - self._last_smoothed_ns <= TICK_NS
        if self._smoother is None or inputs != self._smoother_inputs or not is_consecutive:
            self._smoother = PredictionSmoother(classifier.taxonomy, self._window_s, TICK_NS / SECOND_NS)
        self._smoother_inputs, self._last_smoothed_ns = inputs, window.t_ns
        return self._smoother
