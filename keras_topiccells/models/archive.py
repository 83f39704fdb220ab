"""The saved form of a generator: a zip file of JSON and plain arrays, so nothing in it can run.

Unlike Keras's own format, it opens under either Keras generation, and without Keras.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tokenize import TokenError

import numpy as np

from keras_topiccells import paths

# Users keep their files. A change to the settings, to a weight's name or to the meaning of either
# needs a new version, and a migration of the older ones in `open_archive`.
FORMAT_VERSION = 1
DESCRIPTION_NAME = "topiccells.json"
MAX_DESCRIPTION_BYTES = 1 << 30
FORMAT_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    RuntimeError,  # deeply nested JSON, or an encrypted member
    TokenError,  # a damaged array header
    TypeError,
    ValueError,
)


def write_archive(
    path: paths.PathLike, description: dict, arrays: Mapping[str, np.ndarray]
) -> None:
    """Replace `path` atomically."""
    with paths.write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        content = json.dumps({"format_version": FORMAT_VERSION, **description})
        archive.writestr(DESCRIPTION_NAME, content, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with archive.open(f"weights/{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def open_archive(path: paths.PathLike) -> Iterator[tuple[dict, zipfile.ZipFile]]:
    """Yield the description and the archive. Any format error in the block becomes a ValueError."""
    try:
        with zipfile.ZipFile(paths.resolve_path(path)) as archive:
            if (size := archive.getinfo(DESCRIPTION_NAME).file_size) > MAX_DESCRIPTION_BYTES:
                raise ValueError(f"{DESCRIPTION_NAME} has {size} bytes, over the limit of 1 GiB")
            description = json.loads(archive.read(DESCRIPTION_NAME))
            version = description["format_version"]
            if version <= FORMAT_VERSION:
                yield description, archive
                return
    except FORMAT_ERRORS as error:
        raise ValueError(
            f"'{path}' is damaged, or is not a generator of keras_topiccells ({error!s:.300})."
        ) from None
    raise ValueError(
        f"'{path}' has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade keras_topiccells."
    )


def read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"weights/{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def read_weights(
    archive: zipfile.ZipFile, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """Read a float32 array of each expected shape. All headers are checked before any data."""
    for name, expected_shape in shapes.items():
        info = archive.getinfo(f"weights/{name}.npy")
        with archive.open(info) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            byte_count = info.file_size - member.tell()
        if shape != expected_shape or dtype.kind != "f":
            raise ValueError(
                f"the settings need floats of shape {expected_shape} for {name}, "
                f"but the file has {dtype} of shape {shape}"
            )
        if byte_count != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name} has {byte_count} bytes, which does not fit its shape {shape}")
    return {name: read_array(archive, name).astype(np.float32, copy=False) for name in shapes}
