"""Constants and published results (in per cent) of the UESTC-MMEA-CL paper (Xu et al., 2023) and its code."""

from browline.datasets.dataset import Dataset
from browline.labels import make_label_key

# Table II. The released data set spells some names differently, such as `drop_trush`.
CLASSES = (
    *("upstairs", "downstairs", "drinking", "fall", "reading", "sweep-floor", "cut-fruits", "mop-floor", "writing"),
    *("wipe-table", "wash-hand", "standing", "play-phone", "type-PC", "eating", "cooking", "pick-up-phone"),
    *("drop-trash", "fold-clothes", "walking", "play-card", "brush-teeth", "wash-dish", "moving-sth", "type-phone"),
    *("chat", "open-close-door", "ride-bike", "sit-stand", "take-drop-sth", "shopping", "watch-TV"),
)
CLASS_ORDER = (
    *(26, 14, 23, 4, 11, 25, 31, 10, 29, 5, 6, 9, 17, 22, 2, 19),
    *(13, 1, 21, 16, 8, 3, 27, 28, 15, 30, 0, 7, 12, 18, 20, 24),
)

TABLE_III = {
    "rgb": (92.6, 92.5),
    "acc": (35.0, 35.1),
    "gyro": (38.2, 38.3),
    "rgb+acc": (94.5, 94.4),
    "rgb+gyro": (93.9, 93.9),
    "acc+gyro": (59.7, 59.9),
    "rgb+acc+gyro": (95.6, 95.6),
}
"""Top-1 accuracy and average class precision."""

TABLE_IV = {
    "rgb": {"finetune": (29.3, 64.5), "icarl": (70.4, 32.1), "ewc": (51.6, 35.4), "lwf": (40.4, 51.8)},
    "acc": {"finetune": (9.0, 86.3), "icarl": (17.0, 67.4), "ewc": (9.4, 49.6), "lwf": (12.5, 20.7)},
    "gyro": {"finetune": (8.1, 68.8), "icarl": (14.3, 58.1), "ewc": (4.3, 42.8), "lwf": (9.8, 33.7)},
    "rgb+acc": {"finetune": (12.2, 99.0), "icarl": (68.2, 34.8), "ewc": (22.4, 24.3), "lwf": (22.7, 44.6)},
    "rgb+gyro": {"finetune": (12.2, 98.9), "icarl": (77.4, 34.2), "ewc": (18.2, 18.6), "lwf": (29.0, 49.0)},
    "acc+gyro": {"finetune": (12.1, 83.3), "icarl": (34.8, 56.9), "ewc": (12.2, 66.1), "lwf": (15.3, 15.7)},
    "rgb+acc+gyro": {"finetune": (12.3, 99.0), "icarl": (77.8, 33.5), "ewc": (19.6, 29.9), "lwf": (17.1, 49.4)},
}
"""Average accuracy (A) and average forgetting (F), with 4 classes per step."""
TABLE_IV_CLASSES_PER_STEP = 4
FIGURE_8_CLASSES_PER_STEP = (2, 4, 8)


def is_paper_dataset(dataset: Dataset) -> bool:
    """Check that `dataset` has the paper's classes in the paper's order, allowing for different spellings."""
    match_count = sum(
        make_label_key(actual) == make_label_key(expected)
        for actual, expected in zip(dataset.labels, CLASSES, strict=False)
    )
    return len(dataset.labels) == len(CLASSES) and match_count >= len(CLASSES) * 3 / 4
