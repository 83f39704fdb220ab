"""The TensorFlow namespace's gather and scatter operations; `numpy_namespace` documents them.

LiteRT cannot scatter into an existing tensor, so it gets the same results from other operations.
"""

import tensorflow as tf

from keras_topiccells.backend.constants import NEG_INF
from keras_topiccells.backend.trace_context import is_exporting_litert, is_inside_xla

_MAX_COPIED_WIDTH = 2048  # up to this many columns, `scatter_add` is faster with a copy


def to_column(x: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(x, -1)  # a third of the time of `x[..., None]`


def flatnonzero(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(
        _flatten_tensor(tf.where(x if x.shape.rank == 1 else _flatten_tensor(x))), tf.int32
    )


def take_flat(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(_flatten_tensor(x), indices)


def take_elements(x: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    return take_flat(x, rows * x.shape[1] + columns)


def take_per_row(x: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    return tf.gather(x, columns, batch_dims=1)


def pad_columns(x: tf.Tensor, width: tf.Tensor, fill_value: int) -> tf.Tensor:
    row_count, column_count = tf.unstack(tf.shape(x))
    return tf.concat([x, tf.fill([row_count, width - column_count], fill_value)], 1)


def scatter_rows(indices: tf.Tensor, rows: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    return tf.scatter_nd(to_column(indices), rows, [row_count, *get_shape(rows)[1:]])


def scatter_set(x: tf.Tensor, indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    if is_exporting_litert():
        minima = tf.math.unsorted_segment_min(
            _flatten_tensor(values), _flatten_tensor(indices), tf.size(x)
        )
        # The minimum of an empty segment is the largest float.
        return _reshape_like(tf.where(minima < -NEG_INF, minima, _flatten_tensor(x)), x)
    return _reshape_like(
        tf.tensor_scatter_nd_update(_flatten_tensor(x), to_column(indices), values), x
    )


def scatter_add(x: tf.Tensor, indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    flat, indices, values = (
        _flatten_tensor(x),
        tf.reshape(indices, [-1, 1]),
        _flatten_tensor(values),
    )
    if is_exporting_litert():
        flat += tf.scatter_nd(indices, values, tf.shape(flat))
    elif is_inside_xla() or x.shape[1] > _MAX_COPIED_WIDTH:
        flat = tf.tensor_scatter_nd_add(flat, indices, values)
    else:  # this copies `x`, but is many times faster for each index
        flat = tf.raw_ops.SparseTensorDenseAdd(
            a_indices=indices, a_values=values, a_shape=tf.shape(flat), b=flat
        )
    return _reshape_like(flat, x)


def scatter_min(x: tf.Tensor, indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    if is_exporting_litert():  # where `scatter_set` takes the minimum for a repeated index
        return tf.minimum(x, scatter_set(x, indices, values))
    return _reshape_like(
        tf.tensor_scatter_nd_min(_flatten_tensor(x), to_column(indices), values), x
    )


def mask_logits(x: tf.Tensor, indices: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    return scatter_add(x, indices, tf.where(condition, NEG_INF, 0.0))


def get_shape(x: tf.Tensor) -> list[int | tf.Tensor]:
    """Return the size of each axis: an int if it is static, and otherwise a tensor."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _flatten_tensor(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1])


def _reshape_like(flat: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(flat, [-1, *get_shape(x)[1:]])  # reading `x` could prevent an in-place update
