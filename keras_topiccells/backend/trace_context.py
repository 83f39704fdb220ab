"""The runtime of the function that is being traced, for code that builds a different graph for it.

XLA and LiteRT lack some of TensorFlow's operations, and an exported graph must be self-contained.
"""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import tensorflow as tf

from keras_topiccells.backend import tensorflow_internals

_EXPORT_FORMAT: ContextVar[str | None] = ContextVar("export_format", default=None)
_EXPORTER_MODULES = re.compile(
    r"(tf_)?keras(\.\w+)*\.export\b|tensorflow\.(lite|python\.saved_model)\."
)


@contextmanager
def set_export_format(export_format: Literal["saved_model", "litert"]) -> Iterator[None]:
    """Declare that the functions traced in this context are exported in `export_format`."""
    token = _EXPORT_FORMAT.set(export_format)
    try:
        yield
    finally:
        _EXPORT_FORMAT.reset(token)


def is_exporting() -> bool:
    """Whether the function is traced for a SavedModel or LiteRT.

    Keras's and TensorFlow's exporters set no public flag, so they are detected in the call stack.
    """
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return not tf.executing_eagerly() and (
        _EXPORT_FORMAT.get() is not None or any(map(_EXPORTER_MODULES.match, callers))
    )


def is_exporting_litert() -> bool:
    """Whether `set_export_format("litert")` is in effect."""
    return _EXPORT_FORMAT.get() == "litert"


def is_inside_xla() -> bool:
    """Whether XLA will compile the whole function."""
    return tensorflow_internals.get_enclosing_xla_context() is not None


def is_tensorflow_runtime() -> bool:
    """Whether TensorFlow's own executor will run the function, and neither XLA nor LiteRT."""
    return not (is_inside_xla() or is_exporting_litert())
