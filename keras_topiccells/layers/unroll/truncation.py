"""Truncated backpropagation through time, with a sliding window for each output."""

import tensorflow as tf

from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.layers.unroll import gradients, indexing, loop
from keras_topiccells.layers.unroll.flat_step import FlatStep, MatmulRecorder, Tensors


def run_truncated_bptt(
    step: FlatStep, inputs: tf.Tensor, mask: tf.Tensor | None, use_xla: bool | None, bptt_steps: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `h`, `[batch, time, units]` with zero padding, and its last valid value.

    Args:
        step: a step whose carry and output are both the single tensor `h`.
        bptt_steps: the number of valid timesteps that an output's gradient propagates through,
            including its own.
    """
    valid = tf.ones(tf.shape(inputs)[:2], tf.int32) if mask is None else tf.cast(mask, tf.int32)
    lengths, packed_mask = tf.reduce_sum(valid, axis=1), None
    if mask is not None:
        # Move the valid timesteps to the start, so that padding does not count toward `bptt_steps`.
        order = tf.argsort(tf.cast(~mask, tf.int32), axis=1, stable=True)
        inputs = indexing.gather_timesteps(indexing.apply_mask(inputs, mask), order)
        packed_mask = tf.range(tf.shape(mask)[1]) < lengths[:, None]

    def attach_gradient(h: tf.Tensor, *sources: Nest) -> gradients.ResultsAndBackward:
        return [h], lambda d_h: (
            tf.zeros_like(h),
            *_compute_gradients(step, bptt_steps, h, d_h, *sources),
        )

    [h], _ = loop.run_sequences(step, inputs, packed_mask, use_xla, is_inference=True)
    sources = (inputs, list(step.recurrence.kernels), step.carry[0], step.context, step.weights)
    [h] = gradients.call_with_custom_gradient(attach_gradient, (tf.stop_gradient(h), *sources))

    states = tf.concat([step.carry[0][:, None], h], axis=1)
    if mask is not None:
        h = indexing.apply_mask(indexing.gather_timesteps(states, tf.cumsum(valid, axis=1)), mask)
    return h, indexing.gather_timesteps(states, lengths[:, None])[:, 0]


def _compute_gradients(
    step: FlatStep,
    bptt_steps: int,
    h: tf.Tensor,
    d_h: tf.Tensor,
    inputs: tf.Tensor,
    kernels: Tensors,
    initial_h: tf.Tensor,
    context: Tensors,
    weights: Tensors,
) -> Nest:
    """Return the gradients of `inputs`, `kernels`, `initial_h`, `context` and `weights`.

    All timesteps are recomputed in parallel, as the rows of one batch. Each iteration then moves
    the gradients of all outputs back by one timestep, so the cost is `k = bptt_steps` times the
    sequence length::

        D^0_t = dL/dh_t        D^j_t = D^(j-1)_(t+1) dh_(t+1)/dh_t        D_t = sum_(j<k) D^j_t
    """
    time = tf.shape(h)[1]
    sources = (inputs, kernels, initial_h, context, weights)
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(sources)
        previous_h = indexing.flatten_timesteps(tf.concat([initial_h[:, None], h], axis=1)[:, :-1])
        projected = [tf.matmul(indexing.flatten_timesteps(inputs), kernel) for kernel in kernels]
        context = [tf.repeat(each, time, axis=0) for each in context]
        [next_h], _ = step(projected, [], [previous_h], context, weights, MatmulRecorder(weights))

    def shift_gradient(j: tf.Tensor, term: tf.Tensor, total: tf.Tensor) -> Nest:
        term = tf.reshape(
            tape.gradient(next_h, previous_h, indexing.flatten_timesteps(term)), tf.shape(h)
        )
        term = tf.ensure_shape(tf.pad(term[:, 1:], [[0, 0], [0, 1], [0, 0]]), d_h.shape)
        return j + 1, term, total + term

    *_, total = tf.while_loop(
        lambda j, *_: j < tf.minimum(bptt_steps, time), shift_gradient, (1, d_h, d_h)
    )
    return gradients.compute_gradients(tape, next_h, indexing.flatten_timesteps(total), sources)
