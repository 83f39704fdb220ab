"""Traces the user's layers in inference mode, regardless of the caller's `training` flag."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf

from keras_topiccells.backend.compat import keras
from keras_topiccells.backend.types import Tree

_Result = TypeVar("_Result")
ConcreteFunction: TypeAlias = tf.types.experimental.ConcreteFunction


def trace_function(function: Callable[..., object], *specs: Tree) -> ConcreteFunction:
    """Return `function` as a concrete function, in which no layer is in training mode."""

    def get_concrete_function(autograph: bool) -> ConcreteFunction:
        compiled = tf.function(function, autograph=autograph)
        return call_in_inference_mode(lambda: compiled.get_concrete_function(*specs))

    try:
        return get_concrete_function(autograph=False)
    except tf.errors.OperatorNotAllowedInGraphError:
        # A Python `if` tests a tensor. AutoGraph is too slow to apply unless it is needed.
        return get_concrete_function(autograph=True)


def call_in_inference_mode(function: Callable[[], _Result]) -> _Result:
    """Return `function()`, hiding from it the `training` flag of any calling layer."""
    caller_training = _call_inside_layer(lambda training: training)
    try:
        return _call_inside_layer(lambda _: function(), training=False)
    finally:
        # In Keras 3, the flag of one layer's call stays in effect for the layers called after it.
        _call_inside_layer(lambda _: None, training=caller_training)


def _call_inside_layer(function: Callable[[Any], _Result], **flag: bool | None) -> _Result:
    """Return `function(training)` from a layer's `call`: the public way to get or set the flag."""
    results, errors = [], []

    class Scope(keras.layers.Layer):
        @tf.autograph.experimental.do_not_convert
        def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
            try:
                results.append(function(training))
            except Exception as error:  # Keras would attribute it to this layer
                errors.append(error)
            return inputs

    Scope(name="decoder", dtype="float32", autocast=False)(tf.constant(0.0), **flag)
    if errors:
        raise errors[0]
    return results[0]
