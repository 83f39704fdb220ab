"""Decoding with a cell that stores an attention memory, as tfa's `AttentionWrapper` does.

Such a cell accepts only the whole batch, in order, while a search drops and repeats rows.
"""

from dataclasses import replace

import tensorflow as tf

from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import keras, list_sublayers
from keras_topiccells.functional.recurrence import Nest, Recurrence, Step


def stores_memory(cell: keras.layers.Layer) -> bool:
    """Whether `cell` contains an attention mechanism with tfa's `setup_memory`."""
    return any(hasattr(layer, "setup_memory") for layer in list_sublayers(cell, recursive=True))


def align_with_memory(recurrence: Recurrence, batch_size: tf.Tensor) -> Recurrence:
    """Return `recurrence` with a step that passes each row to the cell at its batch index.

    Rows with the same index, such as the beams of one input, go in consecutive passes.
    """

    def run_step(projected: list[tf.Tensor], carry: Nest, context: Nest, weights: Nest) -> Step:
        inner_context, indices = context
        rows = tf.range(tf.size(indices))

        def run_pass(pending: tf.Tensor, previous: Step | None = None) -> tuple[tf.Tensor, Step]:
            latest = xp.segment_max(tf.where(pending, rows, 0), indices, batch_size)
            sources = tf.maximum(latest, 0)  # an input without a pending row runs on row 0
            arguments = (*xp.take_tree((projected, carry, inner_context), sources), weights)
            result = xp.take_tree(recurrence.step(*arguments), indices)
            is_selected = tf.gather(sources, indices) == rows
            if previous is not None:
                joined = tf.nest.map_structure(lambda *x: tf.concat(x, 0), previous, result)
                result = xp.take_tree(joined, tf.where(is_selected, rows + tf.size(rows), rows))
            return pending & ~is_selected, result

        initial = run_pass(tf.ones_like(rows, tf.bool))
        return xp.while_loop(lambda pending, _: tf.reduce_any(pending), run_pass, *initial)[1]

    return replace(recurrence, step=run_step, context=(recurrence.context, tf.range(batch_size)))
