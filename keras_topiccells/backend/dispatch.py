"""Handles arguments that may be TensorFlow tensors, without importing TensorFlow for any others."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from keras_topiccells.backend import numpy_namespace
from keras_topiccells.backend.types import Namespace

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def is_tensor(value: object) -> bool:
    """Whether `value` is a `tf.Tensor`."""
    return isinstance(value, getattr(sys.modules.get("tensorflow"), "Tensor", ()))


def get_namespace(*values: object) -> Namespace:
    """Return the TensorFlow namespace if any of `values` is a tensor, and otherwise NumPy's."""
    if any(map(is_tensor, values)):
        return importlib.import_module(f"{__package__}.tensorflow_namespace")
    return numpy_namespace


def get_static_value(value: Any) -> Any:
    """Return the value of a tensor or variable if it is known, and otherwise `value`."""
    tf = sys.modules.get("tensorflow")
    if tf is None or not (is_tensor(value) or hasattr(value, "numpy")):
        return value
    if isinstance(value, tf.RaggedTensor):
        return value if tf.is_symbolic_tensor(value.flat_values) else value.to_list()
    static_value = tf.get_static_value(tensor := tf.convert_to_tensor(value))
    return tensor if static_value is None else static_value


def disable_autograph(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Keep AutoGraph from converting `function`, which would add seconds to a caller's trace."""

    @functools.wraps(function)
    def call_unconverted(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        tf = sys.modules.get("tensorflow")
        if tf is None or tf.executing_eagerly():
            return function(*args, **kwargs)
        return tf.autograph.experimental.do_not_convert(function)(*args, **kwargs)

    return call_unconverted
