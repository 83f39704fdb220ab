"""Matrix multiplication for a single row, whose time is dominated by reading the matrix."""

import math
from collections.abc import Sequence

import tensorflow as tf

from keras_topiccells.backend.trace_context import is_tensorflow_runtime
from keras_topiccells.backend.types import Tree
from keras_topiccells.functional.recurrence import Product

_CACHE_VALUES = 2**18  # the number of float32 values that fit a core's cache


def fits_in_cache(*shapes: Sequence[int]) -> bool:
    """Whether weights of these `shapes` fit a core's cache together."""
    return sum(map(math.prod, shapes)) < _CACHE_VALUES


def should_split(matrix: tf.Tensor) -> bool:
    """Whether `multiply_in_halves` supports `matrix` and is faster for it."""
    if not is_tensorflow_runtime() or matrix.dtype != "float32" or None in tuple(matrix.shape):
        return False
    return matrix.shape[0] % 2 == 0 and not fits_in_cache(matrix.shape)


def multiply_in_halves(rows: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """Return `rows @ matrix`. For a single row, two threads each read a contiguous half."""
    input_size, output_size = matrix.shape
    part_count = tf.where(tf.size(rows) == input_size, 2, 1)
    left = tf.reshape(rows, [part_count, -1, input_size // part_count])
    return tf.reduce_sum(left @ tf.reshape(matrix, [part_count, -1, output_size]), 0)


class _SplitProduct(Product):
    def __call__(self, rows: tf.Tensor, plus: tf.Tensor | None = None) -> tf.Tensor:
        product = multiply_in_halves(rows, self.matrix)
        return product if plus is None else product + plus


def split_large_products(weights: Tree) -> Tree:
    """Return `weights` with each large `Product` changed to use `multiply_in_halves`."""
    return tf.nest.map_structure(
        lambda x: _SplitProduct(x.matrix) if type(x) is Product and should_split(x.matrix) else x,
        weights,
    )
