"""Reads and writes .brow files: a zip of a manifest, ONNX graphs and NumPy arrays, never extracted or unpickled."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from browline import atomic
from browline.classifier.classifier import Classifier
from browline.classifier.discriminant import Discriminant, Hyperparameters
from browline.classifier.statistics import BaseClassStatistics, EmbeddingStatistics
from browline.classifier.taxonomy import validate_groups
from browline.errors import CheckFailedError, InputError
from browline.gestures.gesture_set import NO_GESTURES, GestureSet, decode_gestures, encode_gestures
from browline.inference import self_test
from browline.inference.layout import ModelLayout
from browline.inference.networks import EmbeddingsByName, Networks
from browline.labels import MAX_CLASSES, normalise_label
from browline.samples import SensorName

FORMAT_VERSION = 2
MAX_CENTROID_COUNT = 8 * MAX_CLASSES
MAX_MODEL_BYTES = 256 * 2**20  # both compressed and uncompressed
MAX_MANIFEST_BYTES = 2**20
DEFAULT_MODEL_PATH = Path(__file__).with_name("starter.brow")
_MANIFEST_NAME, _MANIFEST_CHECKSUM_NAME = "manifest.json", "manifest.sha256"
_GESTURES_NAME = "gestures.json"


class Provenance(Struct, frozen=True):
    """How a model was trained. Inference does not use it."""

    architecture: str = field(name="architecture")
    dataset: str = field(name="dataset")
    split_by: Literal["subject", "day"] | None = field(name="split_by", default=None)
    credits: tuple[str, ...] = field(name="credits", default=())
    float_accuracy: float | None = field(name="float_accuracy", default=None)
    int8_accuracy: float | None = field(name="int8_accuracy", default=None)


class Manifest(Struct, frozen=True):
    format_version: int = field(name="format_version")
    labels: Annotated[tuple[str, ...], Meta(max_length=MAX_CLASSES)] = field(name="labels")
    """Empty only in a model that was trained on gestures alone."""
    layout: ModelLayout = field(name="layout")
    hyperparameters: Hyperparameters = field(name="tuning")
    provenance: Provenance = field(name="origin")
    sha256: dict[str, str] = field(name="sha256")
    """The checksum of each archive member other than the manifest."""


class _Version(Struct):
    format_version: int = field(name="format_version")


@dataclass(frozen=True)
class Model:
    path: Path
    checksum: str
    """The SHA-256 of the file."""
    manifest: Manifest
    networks: Networks
    classifier: Classifier
    self_test_reference: EmbeddingsByName
    self_test_error: float
    gestures: GestureSet = NO_GESTURES

    @property
    def layout(self) -> ModelLayout:
        return self.manifest.layout

    @property
    def classifier_sensors(self) -> frozenset[SensorName]:
        """The sensors that at least one class uses. A model may have encoders for other sensors, for teaching."""
        if not self.classifier.labels:  # a model of gestures alone still decides between None and `not_worn`
            return self.gestures.sensors & self.layout.sensors
        return frozenset().union(*map(self.layout.get_embedding_sensors, self.classifier.embedding_names))

    @property
    def used_sensors(self) -> frozenset[SensorName]:
        """The sensors that at least one class or gesture uses."""
        return self.classifier_sensors | self.gestures.sensors

    def replace_classifier(self, classifier: Classifier) -> Self:
        return replace(self, classifier=classifier)

    def run_self_test(self) -> None:
        """Raise `CheckFailedError` if the graphs' outputs differ from those stored at export."""
        if (error := self.self_test_error) > self_test.TOLERANCE:
            raise CheckFailedError(
                f"{self.path}: its self-test has an error of {error:.0%} (tolerance {self_test.TOLERANCE:.0%}). "
                "Update onnxruntime, or export it again."
            )

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": self.manifest.format_version,
            "checksum": self.checksum,
            "classes": list(self.manifest.labels),
            "groups": {name: list(members) for name, members in self.manifest.hyperparameters.groups.items()},
            "threshold": self.classifier.threshold,
            "detects_not_worn": self.classifier.detects_not_worn and "imu" in self.layout.sensors,
            "gestures": list(self.gestures.labels),
            **msgspec.to_builtins(self.layout),
            **msgspec.to_builtins(self.manifest.provenance),
        }


def save_model(
    path: Path,
    layout: ModelLayout,
    graphs: Mapping[str, bytes],
    discriminant: Discriminant,
    provenance: Provenance,
    gestures: GestureSet = NO_GESTURES,
) -> None:
    """Write a reproducible archive: equal arguments give identical bytes."""
    arrays: dict[str, NDArray[Any]] = {
        f"self_test/{name}": embedding
        for name, embedding in self_test.compute_test_output(Networks.from_onnx(layout, graphs)).items()
    }
    for name, statistics in discriminant.statistics.by_embedding.items():
        # The upper triangle in float16 is precise enough, because the correlations are shrunk before use.
        scale = np.sqrt(statistics.scatter.diagonal())
        correlation = (statistics.scatter / (np.outer(scale, scale) + 1e-20))[np.triu_indices(len(scale), 1)]
        parts = {
            "counts": statistics.counts,
            "means": statistics.means,
            "scale": scale,
            "correlation": np.float16(correlation),
        }
        arrays |= {f"head/{name}.{part}": np.asarray(values) for part, values in parts.items()}
    arrays |= {f"head/{name}.centroids": np.asarray(rows, np.float32) for name, rows in discriminant.centroids.items()}
    members = {f"graphs/{name}.onnx": graphs[name] for name in layout.graph_names}
    if gestures:
        members[_GESTURES_NAME] = encode_gestures(gestures)
    for name, values in arrays.items():
        np.save(buffer := io.BytesIO(), values)
        members[f"{name}.npy"] = buffer.getvalue()
    if (size := sum(map(len, members.values()))) > MAX_MODEL_BYTES:
        raise InputError(
            f"the model's size is {size >> 20} MB, and the limit is {MAX_MODEL_BYTES >> 20} MB. Use a smaller backbone."
        )
    checksums = {name: _compute_sha256(content) for name, content in members.items()}
    manifest = Manifest(
        FORMAT_VERSION, discriminant.statistics.labels, layout, discriminant.hyperparameters, provenance, checksums
    )
    text = msgspec.json.format(msgspec.json.encode(manifest))
    with atomic.replace_file(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in {
            _MANIFEST_NAME: text,
            _MANIFEST_CHECKSUM_NAME: _compute_sha256(text).encode(),
            **members,
        }.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def load_model(path: Path) -> Model:
    """Load a model with only its built-in classes."""
    checksum, manifest, members = read_members(path)
    try:
        layout = manifest.layout
        networks = Networks.from_onnx(layout, extract_graphs(members, layout))
        reference_output = {name: _load_array(members, f"self_test/{name}") for name in layout.embedding_names}
        # Running the graphs here detects an unusable one at load time.
        error = self_test.compute_relative_error(self_test.compute_test_output(networks), reference_output)
        statistics = {
            name: _load_statistics(members, name, len(manifest.labels), len(reference_output[name]))
            for name in manifest.hyperparameters.shrinkage
        }
        weight_sets = manifest.hyperparameters.weight_sets
        gestures = decode_gestures(members[_GESTURES_NAME]) if _GESTURES_NAME in members else NO_GESTURES
        if not manifest.labels:
            if statistics or weight_sets or not gestures:
                raise ValueError("it has no classes, and is not a model of gestures alone")
        elif not (statistics and weight_sets and all(any(weight_set.weights.values()) for weight_set in weight_sets)):
            raise ValueError("its classifier has no statistics or no non-zero weights")
        labels = tuple(map(normalise_label, manifest.labels))
        if len(set(labels)) < len(labels):
            raise ValueError("it has duplicate labels")
        validate_groups(labels, manifest.hyperparameters.groups)
        centroids = _load_centroids(members, manifest.hyperparameters, statistics)
        discriminant = Discriminant(BaseClassStatistics(labels, statistics), manifest.hyperparameters, centroids)
        scene_radii = dict.fromkeys(layout.frame_embedding_names, manifest.hyperparameters.scene_radius)
        classifier = Classifier(discriminant, (), scene_radii)
    except Exception as cause:  # InferenceError, or any error of NumPy on a malformed array
        raise InputError(
            f"{path}: this model's archive members are inconsistent ({cause}). Export it again."
        ) from cause
    return Model(path, checksum, manifest, networks, classifier, reference_output, error, gestures)


def extract_graphs(members: Mapping[str, bytes], layout: ModelLayout) -> dict[str, bytes]:
    return {name: members[f"graphs/{name}.onnx"] for name in layout.graph_names}


def read_members(path: Path) -> tuple[str, Manifest, dict[str, bytes]]:
    """Return the file's checksum, its manifest, and the members that the manifest lists, with verified checksums."""
    if not path.is_file():
        hint = "Convert a training run with `browline export`." if path.is_dir() else "Check the path."
        raise InputError(f"{path}: there is no such model file. {hint}")
    size_error = InputError(
        f"{path}: it is larger than a model may be ({MAX_MODEL_BYTES >> 20} MB), or is damaged. Export a smaller one."
    )
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise size_error
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
                raise size_error

            def read_member(name: str, limit: int = MAX_MODEL_BYTES) -> bytes:
                with archive.open(name) as member:  # the limit guards against a header that understates the size
                    return member.read(min(archive.getinfo(name).file_size, limit))

            text = read_member(_MANIFEST_NAME, MAX_MANIFEST_BYTES)
            if (version := msgspec.json.decode(text, type=_Version).format_version) > FORMAT_VERSION:
                raise InputError(
                    f"{path}: this model has format {version}, newer than the supported format {FORMAT_VERSION}. "
                    "Upgrade Browline here."
                )
            manifest = msgspec.json.decode(text, type=Manifest)
            members = {name: read_member(name) for name in manifest.sha256}
            expected = {**manifest.sha256, _MANIFEST_NAME: read_member(_MANIFEST_CHECKSUM_NAME).decode()}
            for name, member in {**members, _MANIFEST_NAME: text}.items():
                if _compute_sha256(member) != expected[name]:
                    raise ValueError(f"the checksum of {name} is wrong")
    except InputError:
        raise
    except Exception as cause:  # zipfile propagates the errors of whichever codec a corrupt header names
        raise InputError(
            f"{path}: this is not a Browline model, or it is damaged ({cause}). Copy or export it again."
        ) from cause
    return _compute_sha256(content), manifest, members


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _load_array(members: Mapping[str, bytes], name: str) -> NDArray[Any]:
    values: NDArray[Any] = np.load(io.BytesIO(members[f"{name}.npy"]), allow_pickle=False)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return values


def _load_centroids(
    members: Mapping[str, bytes], hyperparameters: Hyperparameters, statistics: Mapping[str, EmbeddingStatistics]
) -> EmbeddingsByName:
    centroids = {
        name: _load_array(members, f"head/{name}.centroids").astype(np.float32, casting="safe")
        for name in statistics
        if f"head/{name}.centroids.npy" in members
    }
    for weight_set in hyperparameters.weight_sets:
        for name in (name for name, weight in weight_set.weights.items() if weight):
            if name not in (centroids or statistics):
                raise ValueError(
                    f"the weighted embedding {name} has no {'centroids' if name in statistics else 'statistics'}"
                )
    for name, rows in centroids.items():
        if rows.shape[1:] != statistics[name].means.shape[1:] or not 1 <= len(rows) <= MAX_CENTROID_COUNT:
            raise ValueError(f"the centroids of {name} have the wrong shape {rows.shape}")
    if len({len(rows) for rows in centroids.values()}) > 1:
        raise ValueError("its embeddings have different numbers of centroids")
    return centroids


def _load_statistics(members: Mapping[str, bytes], name: str, class_count: int, width: int) -> EmbeddingStatistics:
    counts, means, scale, upper_triangle = (
        _load_array(members, f"head/{name}.{part}") for part in ("counts", "means", "scale", "correlation")
    )
    if (counts.shape, means.shape, scale.shape, upper_triangle.shape) != (
        (class_count,),
        (class_count, width),
        (width,),
        (width * (width - 1) // 2,),
    ):
        raise ValueError(f"the statistics of {name} have the wrong shape")
    scatter = np.zeros((width, width), np.float32)
    scatter[~np.tri(width, dtype=bool)] = upper_triangle
    scatter += scatter.T + np.eye(width, dtype=np.float32)
    scatter *= np.outer(scale, scale)
    return EmbeddingStatistics(counts, means, scatter)
