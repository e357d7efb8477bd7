"""Variants of the default model, which are written without torch."""

import hashlib
import json
import zipfile
from dataclasses import replace

import msgspec

from browline.classifier.discriminant import Discriminant
from browline.model.archive import DEFAULT_MODEL_PATH, extract_graphs, load_model, read_members, save_model


def write_modified_model(
    path, edit_manifest=lambda manifest: None, members=(), update_checksums=True, source=DEFAULT_MODEL_PATH
):
    with zipfile.ZipFile(source) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()} | dict(members)
    manifest = json.loads(contents["manifest.json"])
    if update_checksums:
        manifest["sha256"] = {name: hashlib.sha256(contents[name]).hexdigest() for name in manifest["sha256"]}
    edit_manifest(manifest)
    contents["manifest.json"] = json.dumps(manifest).encode()
    contents["manifest.sha256"] = hashlib.sha256(contents["manifest.json"]).hexdigest()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def write_relabelled_model(path, prefix):
    """Write the default model with `prefix` before each label."""
    _, manifest, members = read_members(DEFAULT_MODEL_PATH)
    original = load_model(DEFAULT_MODEL_PATH).classifier.discriminant
    statistics = replace(original.statistics, labels=tuple(prefix + label for label in original.statistics.labels))
    groups = {
        prefix + name: tuple(prefix + member for member in group)
        for name, group in manifest.hyperparameters.groups.items()
    }
    hyperparameters = msgspec.structs.replace(manifest.hyperparameters, groups=groups)
    discriminant = Discriminant(statistics, hyperparameters, original.centroids)
    save_model(path, manifest.layout, extract_graphs(members, manifest.layout), discriminant, manifest.provenance)
    return path
