"""Saving at the end of training, without losing the trained model or an existing one."""

import os
import tempfile
import warnings
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from keras_topiccells import paths
from keras_topiccells.models.generator import Generator


def check_output_paths(out: paths.PathLike | None, backup: paths.PathLike | None) -> None:
    """Raise before training what saving would raise after it."""
    if out is not None:
        paths.check_model_path(out)
        paths.check_writable(out)
    if backup is not None:
        path = paths.resolve_path(backup)
        if path.is_dir() or (out is not None and path == paths.resolve_path(out)):
            raise ValueError(
                f"`backup` must name a file of its own, not a directory or `out`; got '{backup}'."
            )
        paths.check_writable(backup)


def save_trained_generator(generator: Generator, out: paths.PathLike) -> None:
    """Save to `out`, or beside it after an interrupt, or elsewhere if that fails."""
    target = _get_interrupted_path(out) if generator.history.interrupted else out
    try:
        generator.save(target)
    except OSError as cause:
        remedy = "The trained model is this exception's attribute `generator`."
        for parent in (None, Path.home()):  # the temporary directory may be on the same disk
            with suppress(OSError):
                directory = tempfile.mkdtemp(prefix="topiccells-", dir=parent)
                generator.save(fallback := Path(directory, Path(target).name))
                remedy = f"The trained model is saved in '{fallback}' instead."
                break
        error = type(cause)(f"Cannot save '{target}': {cause.strerror or cause}. {remedy}")
        error.generator = generator  # type: ignore[attr-defined]
        raise error from cause
    if generator.history.interrupted:
        message = f"Training was interrupted. Its best epoch is saved in '{target}'."
        warnings.warn(message, stacklevel=2)


def _get_interrupted_path(out: paths.PathLike) -> Path:
    """Return `out` if it does not exist, and otherwise an unused `NAME.interrupted.keras`."""
    path = Path(os.path.expanduser(out))
    suffixes = chain(["", ".interrupted"], (f".interrupted-{number}" for number in count(2)))
    candidates = (path.with_stem(path.stem + suffix) for suffix in suffixes)
    return next(candidate for candidate in candidates if not candidate.exists())
