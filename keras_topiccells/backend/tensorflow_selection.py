"""The TensorFlow namespace's top-k and random sampling; `numpy_namespace` documents them.

Sorting or sampling a whole vocabulary takes longer than the model's output layer. So each row is
split into about `sqrt(width)` blocks: first blocks are selected, and then columns within those.
"""

import math

import tensorflow as tf

from keras_topiccells.backend.constants import NEG_INF
from keras_topiccells.backend.tensorflow_indexing import take_per_row, to_column
from keras_topiccells.backend.trace_context import is_inside_xla


def top_k(x: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    if x.shape[1] is None:
        return tuple(tf.math.top_k(x, k))
    rows = to_column(tf.range(tf.shape(x)[0]))
    values, _, columns = _select_largest(x, tf.zeros_like(rows, x.dtype), rows, k)
    return values, columns


def segment_top_k(
    x: tf.Tensor, offsets: tf.Tensor, segment_ids: tf.Tensor, k: tf.Tensor
) -> list[tf.Tensor]:
    """Each segment has `k` results; if it has fewer elements, the remaining values are masked."""
    counts, positions = to_column(tf.unique_with_counts(segment_ids).count), tf.range(k)
    is_row = positions < counts
    rows = tf.cumsum(counts, exclusive=True) + tf.where(is_row, positions, 0)
    offsets = tf.where(is_row, tf.gather(offsets, rows), NEG_INF)
    return [tf.reshape(each, [-1]) for each in _select_largest(x, offsets, rows, k)]


def _select_largest(
    x: tf.Tensor, offsets: tf.Tensor, rows: tf.Tensor, k: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the `[segments, k]` values, rows and columns of the largest `x[row] + offset`.

    `offsets` and `rows` are `[segments, n]`. `k` must be at most `n`, unless `n` is static.
    """
    blocks = _split_into_blocks(x, NEG_INF)
    (_, block_count, block_size), width = blocks.shape, x.shape[1]
    block_k = k
    if rows.shape[1] is not None:
        block_k, k = (tf.minimum(k, rows.shape[1] * size) for size in (block_count, width))
    segment_shape = tf.stack([tf.shape(rows)[0], -1])
    maxima = tf.gather(tf.reduce_max(blocks, 2), rows) + to_column(offsets)
    _, selected = tf.math.top_k(tf.reshape(maxima, segment_shape), block_k)
    positions = selected // block_count
    block_indices = take_per_row(rows, positions) * block_count + selected % block_count
    candidates = tf.gather(tf.reshape(blocks, [-1, block_size]), block_indices)
    candidates += to_column(take_per_row(offsets, positions))
    values, selected = tf.math.top_k(tf.reshape(candidates, segment_shape), k)
    block_indices = take_per_row(block_indices, selected // block_size)
    columns = block_indices % block_count * block_size + selected % block_size
    columns = tf.minimum(columns, width - 1) if width % block_size else columns
    return values, block_indices // block_count, columns


def _split_into_blocks(x: tf.Tensor, fill_value: float) -> tf.Tensor:
    """Pad and reshape `[rows, width]` to `[rows, blocks, block_size]`."""
    width, root = x.shape[1], math.isqrt(x.shape[1])
    divisors = (size for size in range(root, 2 * root + 1) if width % size == 0)
    block_size = next(divisors, root // 8 * 8 + 8)  # a divisor saves a copy
    if padding := -width % block_size:
        x = tf.concat([x, tf.fill([tf.shape(x)[0], padding], fill_value)], 1)
    return tf.reshape(x, [-1, (width + padding) // block_size, block_size])


def sample_from_logits(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    if _is_narrow(logits):
        return _sample_categorical(logits, seed)
    return sample_from_weights(tf.exp(logits - tf.reduce_max(logits, 1, keepdims=True)), seed)


def sample_from_weights(weights: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    if _is_narrow(weights):
        return _sample_categorical(tf.math.log(weights), seed)
    blocks = _split_into_blocks(weights, 0.0)
    block_indices = _sample_categorical(tf.math.log(tf.reduce_sum(blocks, 2)), seed)
    positions = _sample_categorical(tf.math.log(take_per_row(blocks, block_indices)), seed + [0, 1])
    return block_indices * blocks.shape[2] + positions


def _is_narrow(x: tf.Tensor) -> bool:
    """Whether sampling is faster without blocks. The result of `top_k` has no static width."""
    max_width = 32 if is_inside_xla() else 512  # XLA generates a random number for every column
    return x.shape[1] is None or x.shape[1] <= max_width


def _sample_categorical(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    if is_inside_xla():  # which takes 32-bit seeds
        seed = tf.cast(seed % (2**31 - 1), tf.int32)
    return tf.squeeze(tf.random.stateless_categorical(logits, 1, seed, tf.int32), 1)
