"""Tests whether int8 quantisation lost more accuracy than the tolerance and sampling noise explain."""

from collections.abc import Mapping
from math import sqrt

from browline.errors import CheckFailedError

MAX_ACCURACY_LOSS = 0.02
Z_ONE_SIDED_95 = 1.645


def check_parity(float_correct: Mapping[int, bool], int8_correct: Mapping[int, bool]) -> None:
    """Apply a one-sided paired z-test at 95% to the per-clip results, against a loss of MAX_ACCURACY_LOSS."""
    differences = [float_correct[clip] - int8_correct.get(clip, False) for clip in float_correct]
    loss = sum(differences) / len(differences)
    margin_of_error = Z_ONE_SIDED_95 * sqrt(
        (sum(map(abs, differences)) / len(differences) - loss**2) / len(differences)
    )
    if loss - margin_of_error > MAX_ACCURACY_LOSS:
        raise CheckFailedError(
            f"int8 loses {100 * loss:.1f} points (± {100 * margin_of_error:.1f}) on {len(differences)} held-out clips, "
            "so no model was written. Train with a backbone that quantises well, such as mobilenetv2_100.ra_in1k."
        )
