"""Validating users' output paths, and replacing a file atomically."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike


def resolve_path(path: PathLike) -> Path:
    """Expand `~` and follow symbolic links."""
    return Path(os.path.expanduser(path)).resolve()


def check_model_path(path: PathLike) -> None:
    """Raise ValueError unless `path` names a `.keras` file."""
    if resolve_path(path).is_dir() or Path(path).suffix.lower() != ".keras":
        raise ValueError(f"A model is saved in a file whose name ends in .keras, got '{path}'.")


def check_writable(path: PathLike) -> None:
    """Raise the OSError that `write_atomically` would raise when opening its file."""
    _create_temporary_file(path).unlink()


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary file, which replaces `path` if the block raises no exception."""
    target, temporary_path = resolve_path(path), _create_temporary_file(path)
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _create_temporary_file(path: PathLike) -> Path:
    target = resolve_path(path)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        if target.exists():
            target.open("ab").close()  # a read-only file must not be replaced
        temporary_path.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(
            f"Cannot write '{path}': {error.strerror}. Choose an existing, writable directory."
        ) from None
    return temporary_path
