"""The array namespace on TensorFlow; `numpy_namespace` defines what each function computes."""

from functools import partial

import tensorflow as tf

from keras_topiccells.backend.assertions import assert_condition
from keras_topiccells.backend.tensorflow_control_flow import (
    append_to_list,
    check_dynamic_shapes,
    concat_list,
    create_list,
    flatten_tree,
    map_tree,
    take_tree,
    unflatten_tree,
    update_if,
    while_loop,
)  # fmt: skip
from keras_topiccells.backend.tensorflow_indexing import (
    flatnonzero,
    get_shape,
    mask_logits,
    pad_columns,
    scatter_add,
    scatter_min,
    scatter_rows,
    scatter_set,
    take_elements,
    take_flat,
    take_per_row,
    to_column,
)  # fmt: skip
from keras_topiccells.backend.tensorflow_selection import (
    sample_from_logits,
    sample_from_weights,
    segment_top_k,
    top_k,
)  # fmt: skip
from keras_topiccells.backend.trace_context import is_inside_xla, is_tensorflow_runtime

float32, float64, int32, int64, index_dtype = tf.float32, tf.float64, tf.int32, tf.int64, tf.int32
shape, reshape, broadcast_to, permute_dims = tf.shape, tf.reshape, tf.broadcast_to, tf.transpose
concat, stack, split, astype, where = tf.concat, tf.stack, tf.split, tf.cast, tf.where
zeros, zeros_like, ones_like = tf.zeros, tf.zeros_like, tf.ones_like
arange, eye, transpose_matrix = tf.range, tf.eye, tf.transpose
abs, sign, exp, rsqrt = tf.abs, tf.sign, tf.exp, tf.math.rsqrt
maximum, minimum = tf.maximum, tf.minimum
sum, mean, max, any = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_any
tanh, sigmoid, relu, softplus = tf.tanh, tf.sigmoid, tf.nn.relu, tf.nn.softplus
softmax, logsumexp = tf.nn.softmax, tf.reduce_logsumexp
take, unstack, size, roll, cumsum = tf.gather, tf.unstack, tf.size, tf.roll, tf.cumsum
min, all, segment_max = tf.reduce_min, tf.reduce_all, tf.math.unsorted_segment_max
searchsorted, argmax = tf.searchsorted, partial(tf.argmax, output_type=tf.int32)
copy = tf.convert_to_tensor  # tensors are immutable
requires_static_shapes, supports_chunks = is_inside_xla, is_tensorflow_runtime


def full(shape: tf.Tensor, fill_value: float, dtype: tf.DType) -> tf.Tensor:
    return tf.fill(shape, tf.cast(fill_value, dtype))


def take_along_axis(x: tf.Tensor, indices: tf.Tensor, axis: int) -> tf.Tensor:
    """Gather along `axis`, which must be the last one."""
    return tf.gather(x, indices, batch_dims=axis % x.shape.rank)


def linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    y = tf.matmul(x, kernel) if x.shape.rank == 2 else tf.tensordot(x, kernel, 1)
    return y if bias is None else tf.nn.bias_add(y, bias)


def index_add(x: tf.Tensor, indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_add(x, indices[:, None], values)


def normalize_logits(logits: tf.Tensor, message: str) -> tf.Tensor:
    log_probs = tf.nn.log_softmax(tf.cast(logits, tf.float32))
    # One NaN or +inf in a row of `logits` makes the whole row NaN, so one column is enough.
    first_column = tf.exp(tf.slice(log_probs, [0, 0], [-1, 1]))
    with tf.control_dependencies([tf.debugging.check_numerics(first_column, message)]):
        return tf.identity(log_probs)
