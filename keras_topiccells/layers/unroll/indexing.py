"""Selecting, masking and reshaping the rows and timesteps of batches of sequences."""

import tensorflow as tf

from keras_topiccells.backend.trace_context import is_exporting


def set_static_shape(tensor: tf.Tensor, shape: tf.TensorShape | list[int | None]) -> tf.Tensor:
    """Return `tensor` with this static shape. Unlike `tf.ensure_shape`, this adds no op."""
    tensor.set_shape(shape)
    return tensor


def flatten_timesteps(values: tf.Tensor) -> tf.Tensor:
    """Merge the first two axes of `values`, which are batch and time in either order."""
    return tf.reshape(values, [-1, *values.shape[2:]])


def gather_flat_rows(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Gather from `flatten_timesteps(values)`."""
    return tf.gather(flatten_timesteps(values), indices)


def gather_timesteps(values: tf.Tensor, timesteps: tf.Tensor) -> tf.Tensor:
    """Gather `[batch, n]` timesteps from `[batch, time, width]` values, separately for each row.

    This equals `tf.gather(batch_dims=1)`, whose gradient in TensorFlow 2.15 fails on the empty
    batch that a replica may receive.
    """
    row_offsets = tf.shape(values)[1] * tf.range(tf.shape(values)[0])[:, None]
    return gather_flat_rows(values, row_offsets + timesteps)


def select_rows(condition: tf.Tensor, if_true: tf.Tensor, if_false: tf.Tensor) -> tf.Tensor:
    """Select each row from `if_true` or `if_false` by a `[batch]` condition."""
    if is_exporting():  # TFLite can convert the op below to one that selects columns
        condition = tf.reshape(condition, [-1, *[1] * (if_true.shape.rank - 1)])
        return tf.where(condition, if_true, if_false)
    # This op copies whole rows; tf.where would broadcast the condition, which is much slower.
    return tf.raw_ops.Select(condition=condition, x=if_true, y=if_false)


def apply_mask(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Set the vectors on the last axis of `values` to zero where `mask` is False, NaN included."""
    return values if mask is None else tf.where(mask[..., None], values, 0)


def fill_masked_timesteps(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Copy the previous valid timestep to each masked one, or timestep 0 if there is none."""
    # The previous valid timestep is the first one with the same cumulative sum of the mask.
    batch, time = tf.shape(mask)[0], tf.shape(mask)[1]
    counts = tf.cumsum(tf.cast(mask, tf.int32), axis=1) + (time + 1) * tf.range(batch)[:, None]
    indices = tf.range(batch * time)
    sources = tf.math.unsorted_segment_min(indices, tf.reshape(counts, [-1]), batch * (time + 1))
    return set_static_shape(gather_flat_rows(values, tf.gather(sources, counts)), values.shape)
