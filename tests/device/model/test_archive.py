import numpy as np
import pytest
from msgspec.structs import replace

from browline.errors import CheckFailedError, InputError
from browline.model import archive
from browline.model.archive import DEFAULT_MODEL_PATH, extract_graphs, load_model, read_members, save_model
from tests.support.model_files import write_modified_model


def test_default_model_is_small_has_credits_and_passes_self_test(default_model):
    assert DEFAULT_MODEL_PATH.stat().st_size < 2_000_000
    assert "ClassyGlass" in default_model.manifest.provenance.credits[0]
    assert (default_model.classifier_sensors, default_model.layout.sensors) == ({"imu"}, {"imu", "camera"})
    default_model.run_self_test()


def test_save_and_load_preserve_predictions(default_model, tmp_path):
    graphs = extract_graphs(read_members(DEFAULT_MODEL_PATH)[2], default_model.layout)
    save_model(
        tmp_path / "copy.brow",
        default_model.layout,
        graphs,
        default_model.classifier.discriminant,
        default_model.manifest.provenance,
    )
    copy = load_model(tmp_path / "copy.brow")
    assert replace(copy.manifest, sha256={}) == replace(default_model.manifest, sha256={}, format_version=2)
    expected = default_model.classifier.predict(default_model.self_test_reference)
    assert copy.classifier.predict(copy.self_test_reference).probabilities == pytest.approx(
        expected.probabilities, abs=0.01
    )


@pytest.mark.parametrize("seed", range(30))
def test_corrupt_file_is_rejected_or_reads_unchanged(default_model, tmp_path, seed):
    content, generator = bytearray(DEFAULT_MODEL_PATH.read_bytes()), np.random.default_rng(seed)
    offset = int(generator.integers(len(content))) if seed % 3 else len(content) - 1 - 40 * seed
    content[offset] ^= 0xFF
    (tmp_path / "bad.brow").write_bytes(content[:offset] if seed % 3 == 1 else content)
    try:
        assert read_members(tmp_path / "bad.brow")[1:] == read_members(DEFAULT_MODEL_PATH)[1:]
    except InputError as error:
        assert "bad.brow" in str(error) and "is damaged" in str(error)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edit_manifest": lambda m: m.update(format_version=3, layout="new")}, "format 3, newer"),
        ({"edit_manifest": lambda m: m["labels"].pop()}, "wrong shape"),
        ({"edit_manifest": lambda m: m["layout"]["encoders"][0].update(steps=10**9)}, "steps"),
        (
            {"edit_manifest": lambda m: m["layout"]["encoders"][0].update(steps=7)},
            "are inconsistent.*onnxruntime failed",
        ),
        ({"edit_manifest": lambda m: m["layout"]["windows"][0].update(name="../../x")}, "name"),
        ({"members": {"graphs/rhythm.onnx": b"junk"}, "update_checksums": False}, "checksum of graphs/rhythm.onnx"),
        ({"members": {"graphs/rhythm.onnx": b"junk"}}, "are inconsistent.*onnxruntime failed"),
    ],
)
def test_invalid_model_error_names_the_cause(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"invalid.brow.*{cause}"):
        load_model(write_modified_model(tmp_path / "invalid.brow", **change))


def test_uncompressed_size_over_the_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MODEL_BYTES", 5_000_000)
    with pytest.raises(InputError, match="larger than a model may be"):
        load_model(write_modified_model(tmp_path / "big.brow", members={"padding": bytes(6_000_000)}))


def test_self_test_detects_wrong_outputs(tmp_path):
    members = read_members(DEFAULT_MODEL_PATH)[2]
    swapped = write_modified_model(
        tmp_path / "swapped.brow", members={"self_test/gesture.npy": members["self_test/motion.npy"]}
    )
    with pytest.raises(CheckFailedError, match="self-test has an error of"):
        load_model(swapped).run_self_test()
