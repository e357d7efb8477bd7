from pathlib import Path

import pytest

from browline.datasets.dataset import Dataset
from browline.errors import InputError
from browline_host.continual import paper
from browline_host.continual.class_order import read_class_order, resolve_class_order

LABELS = ("walking", "cut_fruits", "sit, stand", "遛狗")
ORDER = ("sit, stand", "walking", "遛狗", "cut_fruits")


@pytest.mark.parametrize(
    "content",
    [
        "sit, stand\nwalking\n遛狗\ncut_fruits".encode(),
        'My order\r\n\r\nclass\r\n"Sit, Stand"\r\nWALKING;;\r\n# later\r\n遛狗\r\nCut fruits\r\n'.encode("utf-16"),
        "3_sit, stand\n1_walking\n4_遛狗\n2_cut_fruits\n".encode("utf-8-sig"),
        'step,class,note\n1,"sit, stand",new\n1,walking,\n2,遛狗,\n2,cut_fruits,hard'.encode(),
        b"2 0 3 1",
        b"2.0,0.0,3.0,1.0",
        b"[2, 0, 3, 1]",
        b"3\t1\t4\t2\n",
    ],
)
def test_class_order_is_read_in_common_formats(tmp_path, content):
    (tmp_path / "order.txt").write_bytes(content)
    assert read_class_order(tmp_path / "order.txt", LABELS) == ORDER


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("walking\ncut_friuts", "no class 'cut_friuts'. The nearest is 'cut_fruits'"),
        ("walking\nWalking", "walking is listed twice"),
        ("walking\n遛狗", "lacks 2 of the 4 classes, such as cut_fruits"),
        ("walkign\n遛狗", "'walkign' contains no class name"),
        ("0 1 2 4", "indices run from 0 to 4"),
        ("0\n1\n2\n" + "9" * 5000, "no class"),
        ("", "empty|lacks 4"),
    ],
    ids=range(7),
)
def test_invalid_class_order_is_rejected(tmp_path, text, message):
    (tmp_path / "order.txt").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_class_order(tmp_path / "order.txt", LABELS)


def test_default_order_is_the_papers_on_its_dataset_and_seeded_otherwise():
    released = tuple(name.replace("-", "_").replace("trash", "trush") for name in paper.CLASSES)
    order = resolve_class_order(Dataset(Path(), released, {}, ""), seed=5)
    assert order[:3] == ("open_close_door", "eating", "moving_sth")
    assert sorted(order) == sorted(released)
    other = Dataset(Path(), tuple(f"class {index}" for index in range(32)), {}, "")
    assert resolve_class_order(other, 1) == resolve_class_order(other, 1) != resolve_class_order(other, 2)
