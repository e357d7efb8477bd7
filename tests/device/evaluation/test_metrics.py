import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from browline.evaluation import report
from browline.evaluation.metrics import ConfusionMatrix


def test_metrics_match_scikit_learn():
    truth, predictions = np.random.default_rng(0).choice(list("abcd"), (2, 60)).tolist()
    confusion = ConfusionMatrix.from_predictions("abcd", truth, predictions)
    expected = precision_recall_fscore_support(truth, predictions, average=None)
    assert np.array([confusion.precision, confusion.recall, confusion.f1, confusion.support]) == pytest.approx(
        np.array(expected)
    )


def test_wilson_interval_and_macro_average_without_empty_classes():
    confusion = ConfusionMatrix.from_predictions("abc", ["a"] * 50 + ["b"] * 50, ["a"] * 40 + ["b"] * 50 + ["a"] * 10)
    assert confusion.accuracy_interval == pytest.approx((0.7112, 0.8666), abs=1e-4)
    assert confusion.to_json()["macro_f1"] == pytest.approx(0.8)


def test_report_escapes_labels_and_title(tmp_path):
    labels = ["<script>$x", "浇花"]
    sections = report.render_confusion_sections(ConfusionMatrix.from_predictions(labels, labels, labels))
    page = report.write_report(tmp_path, "<b>", sections, {}).read_text()
    assert "<script>" not in page and "<b>" not in page
    assert page.count("&lt;script&gt;$x") == page.count("浇花") == 3
