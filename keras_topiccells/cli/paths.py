"""Resolving and validating the paths on a command line."""

import os
from pathlib import Path

from keras_topiccells.paths import check_writable
from keras_topiccells.text import datasets

_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def get_existing_path(name: str) -> Path:
    """Expand `~`, and raise OSError if the path does not exist."""
    path = Path(os.path.expanduser(name))
    path.stat()
    return path


def is_public_dataset(name: str) -> bool:
    """Return whether `name` is a public data set, such as `e2e` or `e2e:valid`, and not a file."""
    return name.partition(":")[0] in datasets.NAMES and not os.path.isfile(name)


def get_data_paths(
    data: str, texts: str | None = None, *, default_split: str, data_directory: str | None
) -> tuple[Path, Path | None]:
    """Return the path of a data file or of a public data set's split, and that of its `texts`."""
    texts_path = get_existing_path(texts) if texts else None
    if not is_public_dataset(data):
        return get_existing_path(data), texts_path
    name, _, split = data.partition(":")
    return datasets.dataset_path(name, split or default_split, data_directory), texts_path


def check_figure_path(name: str, *input_paths: Path) -> None:
    """Raise unless a figure can be written to `name` without overwriting one of `input_paths`."""
    path = Path(os.path.expanduser(name))
    if path.suffix.lower() not in _FIGURE_SUFFIXES or path.is_dir():
        raise ValueError(
            f"--plot takes a file whose name ends in .png, .svg or .pdf, got '{name}'."
        )
    if path.exists() and any(map(path.samefile, input_paths)):
        raise ValueError(f"--plot would overwrite '{name}', which is an input. Name a new file.")
    check_writable(name)
