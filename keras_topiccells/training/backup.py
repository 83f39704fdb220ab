"""The file from which a killed run resumes. Like a saved generator, it is JSON and plain arrays."""

import hashlib
import io
import json
import time
import warnings
import zipfile
from collections.abc import Iterable, Sequence

import numpy as np

from keras_topiccells import paths
from keras_topiccells.models import archive
from keras_topiccells.training import workers


def compute_digest(values: Iterable[object]) -> str:
    """Hash arrays, and values with a stable `repr`."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode())
    return digest.hexdigest()


class Backup:
    """One run's backup. Only the chief accesses the file, so workers need no shared disk.

    A file that another run or program wrote is never resumed from, replaced or removed.

    Args:
        interval: the minimum time between two backups, in seconds.
        fingerprint: all that determines the run's result, under names that suit an error message.
    """

    def __init__(self, path: paths.PathLike, interval: float, fingerprint: dict[str, str]) -> None:
        self._path, self._interval = paths.resolve_path(path), interval
        self._fingerprint, self._last_write_time = fingerprint, time.monotonic()

    def _check_existing_file(self) -> bool:
        """Return whether this run's backup exists; raise ValueError for any other file."""
        if not self._path.exists():
            return False
        try:
            with archive.open_archive(self._path) as (description, _):
                stored = dict(description["backup_of"])
        except ValueError:
            raise ValueError(
                f"`backup` names '{self._path}', which is damaged or is not a backup. Choose "
                "another name, or remove that file."
            ) from None
        for name, value in self._fingerprint.items():
            if stored.get(name) != value:
                raise ValueError(
                    f"'{self._path}' is the backup of a run that differs in {name}. Repeat that "
                    "run unchanged, remove the file to restart, or choose another `backup`."
                )
        return True

    def read_state(self) -> tuple[dict, list[np.ndarray]] | None:
        """Return what the chief last wrote, if anything. Every worker must call this."""
        data = workers.run_on_chief(
            lambda: self._path.read_bytes() if self._check_existing_file() else b""
        )
        if not data:
            return None
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as file:
                description = json.loads(file.read(archive.DESCRIPTION_NAME))
                names = map(str, range(description["arrays"]))
                return description["state"], [archive.read_array(file, name) for name in names]
        except archive.FORMAT_ERRORS as error:
            raise ValueError(
                f"The backup '{self._path}' is damaged ({error}). Remove it to restart."
            ) from None

    def is_due(self) -> bool:
        """Whether this worker should call `write_state` now."""
        return time.monotonic() - self._last_write_time >= self._interval and workers.is_chief()

    def write_state(self, state: dict, arrays: Sequence[np.ndarray]) -> None:
        """Replace the backup atomically. A failure is a warning, so that training continues."""
        description = {"backup_of": self._fingerprint, "state": state, "arrays": len(arrays)}
        try:
            self._check_existing_file()
            archive.write_archive(
                self._path, description, {str(i): x for i, x in enumerate(arrays)}
            )
        except (OSError, ValueError) as error:
            warnings.warn(f"Training continues without a new backup: {error}", stacklevel=2)
        self._last_write_time = time.monotonic()

    def remove_file(self) -> None:
        try:
            if workers.is_chief() and self._check_existing_file():
                self._path.unlink()
        except (OSError, ValueError) as error:
            warnings.warn(f"The backup was not removed: {error}", stacklevel=2)
