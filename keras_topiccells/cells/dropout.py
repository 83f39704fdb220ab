"""Dropout masks. They belong to one run of a cell and are never stored on an object."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import tensorflow as tf

from keras_topiccells.backend import distribution
from keras_topiccells.backend.compat import Layer
from keras_topiccells.functional.recurrence import Recurrence, get_first_array


def create_dropout_mask(
    shape: Sequence[int | tf.Tensor] | tf.Tensor,
    rate: float,
    dtype: tf.DType | str,
    seed: int | None = None,
    uniform: Callable[..., tf.Tensor] | None = None,
) -> tf.Tensor:
    """Return a mask that is 0 with probability `rate` and `1 / (1 - rate)` elsewhere.

    `uniform(shape)`, such as `tf.random.Generator.uniform`, replaces the default random source and
    its `seed`. Its values must already differ between replicas.
    """
    if uniform is None:
        batch_size, *sizes = tf.unstack(shape) if tf.is_tensor(shape) else shape
        noise = distribution.draw_replica_rows(
            lambda row_count: tf.random.uniform([row_count, *sizes], seed=seed), batch_size
        )
    else:
        noise = uniform(shape)
    return tf.cast(noise >= rate, dtype) / (1.0 - rate)


def add_dropout(recurrence: Recurrence, cell: Layer, training: bool) -> Recurrence:
    """Give a result of `create_cell_recurrence` the dropout of `cell`, if `training`."""
    if not training:
        return recurrence
    seed, h, context = getattr(cell, "seed", None), recurrence.carry[0], []
    if cell.recurrent_dropout:
        mask_seed = None if seed is None else seed + 1
        context = [create_dropout_mask(tf.shape(h), cell.recurrent_dropout, h.dtype, mask_seed)]
    return replace(recurrence, context=context, dropout=cell.dropout, seed=seed)


def apply_input_dropout(recurrence: Recurrence, inputs: tf.Tensor) -> tf.Tensor:
    """Apply `recurrence.dropout` to `[batch, ..., input_size]`, with one mask for each example."""
    if not recurrence.dropout:
        return inputs
    shape = [tf.shape(inputs)[0], *[1] * (inputs.shape.rank - 2), inputs.shape[-1]]
    return inputs * create_dropout_mask(shape, recurrence.dropout, inputs.dtype, recurrence.seed)


def defer_projection(recurrence: Recurrence) -> Recurrence:
    """Return `recurrence.defer_projection(mask)`, with a new mask for its input dropout."""
    if not (recurrence.kernels and recurrence.dropout):
        return recurrence.defer_projection()
    kernel, batch_size = recurrence.kernels[0], tf.shape(get_first_array(recurrence.carry))[0]
    shape = [batch_size, kernel.shape[0]]
    return recurrence.defer_projection(
        create_dropout_mask(shape, recurrence.dropout, kernel.dtype, recurrence.seed)
    )


def find_mask_caches(cell: Layer) -> list[Layer]:
    """List `cell` and the cells inside it that cache their dropout masks, as Keras's cells do."""
    inner_cells = [*getattr(cell, "cells", ()), *([cell.cell] if hasattr(cell, "cell") else [])]
    caches = [each for inner in inner_cells for each in find_mask_caches(inner)]
    has_dropout = any(getattr(cell, name, 0) for name in ("dropout", "recurrent_dropout"))
    return [*caches, cell] if has_dropout and hasattr(cell, "reset_dropout_mask") else caches


def reset_dropout_masks(cells: list[Layer]) -> None:
    """Clear cached masks, which Keras does only for the direct cell of an `RNN` layer."""
    for cell in cells:
        cell.reset_dropout_mask()
        cell.reset_recurrent_dropout_mask()
