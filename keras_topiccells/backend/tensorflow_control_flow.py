"""The TensorFlow namespace's loops and trees; `numpy_namespace` documents each function.

All control flow is loops, because the single-threaded executor cannot run `tf.cond`.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import tensorflow as tf

from keras_topiccells.backend.trace_context import is_inside_xla
from keras_topiccells.backend.types import Tree

_Tree = TypeVar("_Tree")


def map_tree(function: Callable[[tf.Tensor], object], tree: _Tree) -> _Tree:
    return tf.nest.map_structure(lambda x: None if x is None else function(x), tree)


def flatten_tree(tree: Tree) -> list[tf.Tensor]:
    return [x for x in tf.nest.flatten(tree) if x is not None]


def unflatten_tree(structure: _Tree, leaves: Iterable[tf.Tensor]) -> _Tree:
    """The inverse of `flatten_tree`."""
    iterator = iter(leaves)
    return map_tree(lambda _: next(iterator), structure)


def take_tree(tree: _Tree, indices: tf.Tensor) -> _Tree:
    return map_tree(lambda x: tf.gather(x, indices), tree)


def while_loop(
    condition: Callable[..., tf.Tensor], body: Callable[..., tuple], *values: Tree
) -> tuple:
    """The first axis of each value may change, and any other axis of unknown size or size 0."""

    def get_shape_invariant(value: tf.Tensor | tf.TensorArray | int) -> tf.TensorShape:
        if isinstance(value, tf.TensorArray):
            return tf.TensorShape(None)
        sizes = list(getattr(value, "shape", ()))
        return tf.TensorShape([None, *(size or None for size in sizes[1:])][: len(sizes)])

    def run_body(*arguments: Tree) -> Tree:
        # A cell may return a list for a tuple, or lose a static size.
        results = [
            x if shape.rank is None or x.shape.is_subtype_of(shape) else tf.ensure_shape(x, shape)
            for x, shape in zip(tf.nest.flatten(body(*arguments)), tf.nest.flatten(invariants))
        ]
        return tf.nest.pack_sequence_as(values, results)

    invariants = tf.nest.map_structure(get_shape_invariant, values)
    return tf.while_loop(condition, run_body, values, invariants, parallel_iterations=1)


def update_if(condition: tf.Tensor, update: Callable[[_Tree], _Tree], value: _Tree) -> _Tree:
    loop = (lambda is_pending, _: is_pending), (lambda _, x: (tf.constant(False), update(x)))
    return while_loop(*loop, condition, value)[1]


def create_list() -> tf.TensorArray:
    return tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)


def append_to_list(arrays: tf.TensorArray, x: tf.Tensor) -> tf.TensorArray:
    return arrays.write(arrays.size(), x)


def concat_list(arrays: tf.TensorArray, last: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(append_to_list(arrays, last).concat(), [None, *last.shape[1:]])


def check_dynamic_shapes(feature: str) -> None:
    if is_inside_xla():
        raise ValueError(
            f"{feature} cannot run under `jit_compile=True`, since its shapes change from step to "
            "step. Call the Decoder outside that function, or pass `jit_compile=False`."
        )
