"""Helpers for custom gradients of nested tensors."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from keras_topiccells.backend.trace_context import is_exporting
from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.layers.unroll.indexing import set_static_shape

#: Nested results, and the function from their gradients to the gradients of the arguments.
ResultsAndBackward: TypeAlias = tuple[Nest, Callable[..., Nest]]


def call_with_custom_gradient(
    forward: Callable[..., ResultsAndBackward],
    arguments: Nest,
    inference_forward: Callable[..., ResultsAndBackward] | None = None,
) -> Nest:
    """Return the results of `forward(*arguments)`, with its backward function as their gradient.

    Args:
        inference_forward: computes the same results without recording intermediate values. If
            it is given, `forward` runs only when a gradient is requested.
    """
    structures = []

    @tf.custom_gradient
    def run_forward_pass(*flat_arguments: tf.Tensor) -> ResultsAndBackward:
        nested_arguments = tf.nest.pack_sequence_as(arguments, flat_arguments)
        results, backward = (inference_forward or forward)(*nested_arguments)
        structures.append(results)

        def run_backward_pass(*d_results: tf.Tensor | None) -> list[tf.Tensor | None]:
            d_results = tuple(map(densify_gradient, d_results, tf.nest.flatten(results)))
            # A SavedModel cannot store the intermediate values of the forward pass.
            must_recompute = inference_forward or is_exporting()
            function = forward(*nested_arguments)[1] if must_recompute else backward
            d_arguments = function(*tf.nest.pack_sequence_as(results, d_results))
            return [
                tf.cast(gradient, argument.dtype) if argument.dtype.is_floating else None
                for gradient, argument in zip(tf.nest.flatten(d_arguments), flat_arguments)
            ]

        return tf.nest.flatten(results), run_backward_pass

    flat_results = run_forward_pass(*tf.nest.flatten(arguments))
    return tf.nest.pack_sequence_as(structures[0], flat_results)


def densify_gradient(gradient: tf.Tensor | tf.IndexedSlices | None, source: tf.Tensor) -> tf.Tensor:
    """Convert the gradient of `source` to a dense tensor; None becomes zeros."""
    if gradient is None or not source.dtype.is_floating:
        return tf.zeros_like(source)
    return set_static_shape(tf.convert_to_tensor(gradient), source.shape)


def filter_floats(tensors: Nest) -> list[tf.Tensor]:
    """List the floating-point tensors of a nest."""
    return [tensor for tensor in tf.nest.flatten(tensors) if tensor.dtype.is_floating]


def compute_gradients(tape: tf.GradientTape, targets: Nest, d_targets: Nest, sources: Nest) -> Nest:
    """Return dense gradients in the structure of `sources`; zeros for unconnected ones."""
    gradients = iter(tape.gradient(*map(filter_floats, (targets, sources, d_targets))))
    return tf.nest.map_structure(
        lambda x: densify_gradient(next(gradients) if x.dtype.is_floating else None, x), sources
    )


def create_accumulators(tensors: Nest) -> Nest:
    """Return zeros of at least 32 bits, in which to sum the gradients of `tensors`."""
    return tf.nest.map_structure(
        lambda x: tf.zeros_like(x, tf.float64 if x.dtype == tf.float64 else tf.float32), tensors
    )


def add_gradient(total: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    """Add `gradient` to an accumulator, whose dtype and static shape stay the same."""
    return set_static_shape(total + tf.cast(gradient, total.dtype), total.shape)


def add_matrix_gradient(total: tf.Tensor, rows: tf.Tensor, d_result: tf.Tensor) -> tf.Tensor:
    """Add the gradient of `matrix` in `result = rows @ matrix`, for all timesteps at once."""
    rows = tf.reshape(rows, [-1, total.shape[0]])
    d_result = tf.reshape(d_result, [-1, total.shape[1]])
    return add_gradient(total, tf.matmul(rows, d_result, transpose_a=True))
