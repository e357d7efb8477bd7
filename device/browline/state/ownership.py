"""Changes the owner of files that root writes to a mounted SD card, so that the board's user can read them."""

import os
from pathlib import Path


def chown_to_parent_owner(path: Path) -> None:
    """If both the process and `path` belong to root, give `path` the uid and gid of its parent directory."""
    if os.geteuid() == 0 and path.lstat().st_uid == 0:
        parent_stat = path.absolute().parent.stat()
        os.lchown(path, parent_stat.st_uid, parent_stat.st_gid)


def chown_tree_to_parent_owner(directory: Path) -> None:
    if os.geteuid() == 0:
        chown_to_parent_owner(directory)
        for parent, directory_names, file_names in os.walk(directory):
            for path in (Path(parent, name) for name in directory_names + file_names):
                if path.lstat().st_nlink == 1 or path.is_dir():  # a hard link may refer to a system file
                    chown_to_parent_owner(path)


def create_directories(directory: Path) -> Path:
    """Create `directory` and its missing parents, each with mode 0700."""
    for path in (*reversed(directory.parents), directory):
        if not path.exists():
            path.mkdir(0o700, exist_ok=True)
            chown_to_parent_owner(path)
    return directory
