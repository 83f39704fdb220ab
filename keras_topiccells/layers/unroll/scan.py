"""The forward and backward loops over the timesteps of one segment.

Tensors with a time axis are time-major here: `[time, batch, ...]`. `d_x` is the gradient of `x`.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.layers.unroll import gradients, indexing
from keras_topiccells.layers.unroll.flat_step import FlatStep, MatmulRecorder, Tensors


class Segment(NamedTuple):
    """Consecutive timesteps of some rows of a batch."""

    projected: Tensors  # [padded_length, batch, n] each
    masks: Tensors  # one [padded_length, batch] mask, or empty
    length: tf.Tensor  # the number of timesteps to run, at most `padded_length`
    context: Tensors
    weights: Tensors


class History(NamedTuple):
    """The values that the forward pass records at each timestep for the backward pass."""

    carries: Tensors  # before the timestep
    matmul_results: Tensors


class SegmentGradients(NamedTuple):
    """The results of the backward pass."""

    projected: Tensors
    carry: Tensors
    context: Tensors
    vectors: dict[int, tf.Tensor]  # of the weights that are not `Product`s, by weight index
    factors: list[tuple[tf.Tensor, tf.Tensor]]  # (rows, d_result) of each matrix multiplication


def run_forward_pass(
    step: FlatStep, segment: Segment, carry: Tensors, record_history: bool = True
) -> tuple[Tensors, Tensors, History]:
    """Return the outputs, the final carry and the history, which is empty unless recorded."""
    padded_length = tf.shape(segment.projected[0])[0]
    inputs = _unstack_tensors((segment.projected, segment.masks), padded_length)

    def run_timestep(t: tf.Tensor, carry: Tensors, arrays: Nest) -> Nest:
        matmul = MatmulRecorder(segment.weights)
        projected, masks = _read_arrays(inputs, t)
        outputs, next_carry = step(
            projected, masks, carry, segment.context, segment.weights, matmul
        )
        history = History(carry, matmul.results) if record_history else History([], [])
        return t + 1, next_carry, _write_arrays(arrays, t, (outputs, history))

    row_count = segment.projected[0].shape[1]  # TFLite requires each array's `element_shape`
    output_arrays = [
        tf.TensorArray(spec.dtype, padded_length, element_shape=[row_count, *spec.shape[1:]])
        for spec in step.output_specs
    ]
    template = get_history_template(step, carry) if record_history else History([], [])
    _, carry, arrays = tf.while_loop(
        lambda t, *_: t < segment.length,
        run_timestep,
        (0, carry, (output_arrays, _create_arrays(template, padded_length))),
        maximum_iterations=None if record_history else padded_length,
    )
    outputs, history = tf.nest.map_structure(lambda array: array.stack(), arrays)
    return outputs, carry, history


def get_history_template(step: FlatStep, carry: Tensors) -> History:
    """Return tensors with the structure and the dtypes of a recorded history."""
    return History(carry, [step.weights[index] for index in step.matmul_indices])


def run_backward_pass(
    step: FlatStep,
    segment: Segment,
    history: History,
    transposed: dict[int, tf.Tensor],
    d_outputs: Tensors,
    d_carry: Tensors,
) -> SegmentGradients:
    """Differentiate the timesteps in reverse order.

    Each timestep is recomputed under a gradient tape, except for its matrix multiplications, whose
    results come from `history`. `add_weight_gradients` computes the matrices' gradients afterward.

    Args:
        transposed: the result of `transpose_matrices`.
    """
    padded_length = tf.shape(segment.projected[0])[0]
    inputs = _unstack_tensors((segment.projected, segment.masks, history, d_outputs), padded_length)
    vectors = {index: each for index, each in enumerate(segment.weights) if index not in transposed}

    def run_timestep(t: tf.Tensor, d_carry: Tensors, totals: Nest, arrays: Nest) -> Nest:
        def replay_matmul(index: int, rows: tf.Tensor, plus: tf.Tensor | None = None) -> tf.Tensor:
            recorded, matrix = recorded_results[len(results)], segment.weights[index]
            results.append(_attach_matmul_gradient(recorded, rows, matrix, transposed[index], plus))
            tape.watch(results[-1])
            operands.append(rows)
            return results[-1]

        results: Tensors = []
        operands: Tensors = []
        projected, masks, (carry, recorded_results), d_outputs = _read_arrays(inputs, t)
        carry = [tf.ensure_shape(part, d_part.shape) for part, d_part in zip(carry, d_carry)]
        # Without copies, a tensor that is passed twice would receive its gradient twice.
        context, copies = tf.nest.map_structure(tf.identity, (segment.context, vectors))
        weights = [copies.get(index, each) for index, each in enumerate(segment.weights)]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(gradients.filter_floats((projected, carry, context, copies)))
            targets = step(projected, masks, carry, context, weights, replay_matmul)
        d_projected, d_carry, d_invariants, d_results = gradients.compute_gradients(
            tape, targets, (d_outputs, d_carry), (projected, carry, (context, copies), results)
        )
        totals = tf.nest.map_structure(gradients.add_gradient, totals, d_invariants)
        factors = list(zip(operands, d_results))
        return t - 1, d_carry, totals, _write_arrays(arrays, t, (d_projected, factors))

    template = (segment.projected, [(result, result) for result in history.matmul_results])
    totals = gradients.create_accumulators((segment.context, vectors))
    _, d_carry, (d_context, d_vectors), arrays = tf.while_loop(
        lambda t, *_: t >= 0,
        run_timestep,
        (segment.length - 1, d_carry, totals, _create_arrays(template, padded_length)),
    )
    d_projected, factors = tf.nest.map_structure(lambda array: array.stack(), arrays)
    return SegmentGradients(d_projected, d_carry, d_context, d_vectors, factors)


def transpose_matrices(step: FlatStep, weights: Tensors) -> dict[int, tf.Tensor]:
    """Transpose each `Product` matrix once; `transpose_b=True` is several times slower."""
    return {index: tf.transpose(weights[index]) for index in step.matmul_indices}


def add_weight_gradients(step: FlatStep, totals: Tensors, d_segment: SegmentGradients) -> Tensors:
    """Add one segment's contribution to the gradient of each of `step.weights`."""
    totals = list(totals)
    for index, d_vector in d_segment.vectors.items():
        totals[index] = gradients.add_gradient(totals[index], d_vector)
    for index, (rows, d_result) in zip(step.matmul_indices, d_segment.factors):
        totals[index] = gradients.add_matrix_gradient(totals[index], rows, d_result)
    return totals


def _attach_matmul_gradient(
    recorded: tf.Tensor,
    rows: tf.Tensor,
    matrix: tf.Tensor,
    transposed: tf.Tensor,
    plus: tf.Tensor | None,
) -> tf.Tensor:
    """Return `recorded`, the value of `rows @ matrix + plus`, with that expression's gradient."""
    if plus is not None and (plus.shape.rank != 2 or plus.shape[0] == 1):
        plus = tf.broadcast_to(plus, tf.shape(recorded))

    @tf.custom_gradient
    def get_result(rows: tf.Tensor, matrix: tf.Tensor, *plus: tf.Tensor) -> Nest:
        def compute_gradients(d_result: tf.Tensor) -> Tensors:
            # Only a second-order gradient uses `d_matrix`; otherwise it is pruned.
            d_matrix = tf.matmul(rows, d_result, transpose_a=True)
            return [tf.matmul(d_result, transposed), d_matrix, *[d_result] * len(plus)]

        return tf.identity(recorded), compute_gradients

    result = get_result(rows, matrix, *([] if plus is None else [plus]))
    return indexing.set_static_shape(result, [rows.shape[0], matrix.shape[1]])


def _create_arrays(template: Nest, size: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda x: tf.TensorArray(x.dtype, size), template)


def _unstack_tensors(tensors: Nest, size: tf.Tensor) -> Nest:
    return tf.nest.map_structure(
        lambda x: tf.TensorArray(x.dtype, size, element_shape=x.shape[1:]).unstack(x), tensors
    )


def _read_arrays(arrays: Nest, t: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda array: array.read(t), arrays)


def _write_arrays(arrays: Nest, t: tf.Tensor, values: Nest) -> Nest:
    return tf.nest.map_structure(lambda array, value: array.write(t, value), arrays, values)
