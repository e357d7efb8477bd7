"""Validates each output path that a user names, before the work starts and without writing anything."""

import os
from pathlib import Path

from browline.errors import InputError
from browline.output_formats import OutputFormat


def check_output_file(path: Path, output_format: OutputFormat, *, dataset: Path | None = None) -> None:
    """Raise InputError unless `path` is absent, empty or in `output_format`, and writing it leaves `dataset` valid."""
    # A file beside the class directories is not read as a clip.
    is_beside_classes = dataset is not None and path.parent.resolve() == dataset.resolve()
    check_output_directory(path.parent, dataset=None if is_beside_classes else dataset)
    if not can_replace(path, output_format):
        raise InputError(
            f"{path} is not {output_format.description} that Browline wrote, so it is left as it is. "
            "Give another name, or delete it."
        )


def can_replace(path: Path, output_format: OutputFormat) -> bool:
    """Return False for a directory, a device, a pipe, and a link to anything but a file in `output_format`."""
    if not os.path.lexists(path):
        return True
    if not path.is_file():
        return False
    return output_format.matches(path) if path.stat().st_size else not path.is_symlink()


def check_output_directory(directory: Path, *, dataset: Path | None = None) -> None:
    """Raise InputError unless `directory` is writable or can be created, and would not be read as part of `dataset`."""
    if dataset is not None and dataset.is_dir() and _is_read_as_class(directory, dataset):
        raise InputError(
            f"{directory} is inside the data set, and would be taken for a class or a clip. "
            f"Give an output path outside {dataset}."
        )
    existing = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, but the output needs a directory there. Give another path.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"the directory {existing} is not writable. Give another path, or change its permissions.")


def _is_read_as_class(directory: Path, dataset: Path) -> bool:
    # Imported here, since it loads OpenCV and most commands have no data set.
    from browline.datasets.directories import (
        MEDIA_DIRECTORIES,
        find_media_directories,
        is_inside_class_directories,
        list_entries,
    )

    resolved = directory.resolve()
    # A class directory may be a symbolic link to a directory outside the data set.
    linked = [
        path
        for parent in find_media_directories(dataset) or [dataset]
        for path in list_entries(parent)
        if path.is_symlink()
    ]
    return (
        is_inside_class_directories(directory, dataset)
        or any(resolved.is_relative_to(path.resolve()) for path in linked)
        or any(
            path.parent == dataset.resolve() and path.name.lower() in MEDIA_DIRECTORIES
            for path in (resolved, *resolved.parents)
        )
    )
