"""Gives any Keras cell the interface of a `FusableCell`: built-in, stacked or user-defined."""

import inspect
from dataclasses import replace
from typing import Any

import tensorflow as tf

from keras_topiccells.backend.compat import Layer, keras, track_layer_list
from keras_topiccells.cells import base, dropout, standard
from keras_topiccells.functional.recurrence import (
    Nest,
    Recurrence,
    Step,
    Traces,
    get_inner_traces,
    stack_recurrences,
)

_BUILTIN_CELLS = (keras.layers.LSTMCell, keras.layers.GRUCell, keras.layers.SimpleRNNCell)


def convert_to_cell(cell: Any, name: str = "cell") -> Layer:
    """Return `cell` if it is a Keras cell, or a `StackedRNNCells` if it is a list of cells."""
    if isinstance(cell, list | tuple) and cell:
        cells = [convert_to_cell(each, name) for each in cell]
        if len(cells) == 1:
            return cells[0]
        cell = keras.layers.StackedRNNCells(cells, dtype=cells[0].dtype_policy)
    is_rnn_layer = hasattr(cell, "return_sequences")
    if is_rnn_layer or not (isinstance(cell, keras.layers.Layer) and hasattr(cell, "state_size")):
        raise TypeError(
            f"`{name}` must be a Keras cell, such as keras.layers.LSTMCell(64), or a list of "
            f"cells, got {cell!r}." + (" Pass that layer's `.cell`." if is_rnn_layer else "")
        )
    if isinstance(cell, keras.layers.StackedRNNCells):
        track_layer_list(cell, cell.cells)
    return cell


def get_stack_cells(cell: Layer) -> list[Layer]:
    """List the cells of a stack from the bottom up; any other cell is a stack of one."""
    return list(cell.cells) if type(cell) is keras.layers.StackedRNNCells else [cell]


def get_output_size(cell: Layer) -> int:
    """Return a cell's output width; as in Keras, the default is the width of its first state."""
    size = getattr(cell, "output_size", None)
    return tf.nest.flatten(cell.state_size)[0] if size is None else size


def get_top_size(cell: Layer) -> int | None:
    """Return the width of `Recurrence.top`, or None if the state may not hold a hidden vector."""
    if type(cell) is keras.layers.StackedRNNCells:
        return get_top_size(cell.cells[-1])
    if isinstance(cell, base.FusableCell):
        return cell.top_size
    return cell.units if type(cell) in _BUILTIN_CELLS else None


def get_condition_hint(cell: Layer) -> str | None:
    """Return the first `FusableCell.condition_hint` in a cell or stack, if there is one."""
    hints = (getattr(each, "condition_hint", None) for each in get_stack_cells(cell))
    return next(filter(None, hints), None)


def split_state(cell: Layer, state: Nest) -> list[tuple[Layer, list[tf.Tensor]]]:
    """Pair each of `get_stack_cells(cell)` with its flat slice of `state`."""
    tensors = iter(tf.nest.flatten(state))
    return [
        (each, [next(tensors) for _ in tf.nest.flatten(each.state_size)])
        for each in get_stack_cells(cell)
    ]


def sum_penalties(
    cell: Layer, state: Nest, traces: Traces, mask: tf.Tensor | None
) -> tf.Tensor | None:
    """Return the total `FusableCell.penalty` of a stack's cells, or None if none has one."""
    penalties = []
    for each, cell_state in reversed(split_state(cell, state)):
        if isinstance(each, base.FusableCell) and (
            (penalty := each.penalty(cell_state, traces, mask)) is not None
        ):
            penalties.append(penalty)
        traces = get_inner_traces(traces)
    return tf.add_n(penalties) if penalties else None


def build_cell(cell: Layer, input_size: int) -> None:
    """Build a cell for inputs of width `input_size`, or check that it was built for them."""
    base.build_layer_once(cell, (None, input_size))
    bottom = get_stack_cells(cell)[0]
    is_builtin = type(bottom) in _BUILTIN_CELLS
    built_size = bottom.kernel.shape[0] if is_builtin else getattr(bottom, "input_size", None)
    if built_size not in (None, input_size):
        raise ValueError(
            f"The cell {bottom.name!r} was built for inputs of width {built_size}, got width "
            f"{input_size}. Use that width, or a separate instance."
        )


def create_recurrence(
    cell: Layer, state: Nest, input_size: int, training: bool = False
) -> Recurrence:
    """Return the recurrence of any Keras cell from `state`, and build the cell if necessary.

    `state` may be flat or nested. The result's `state` nests it like `cell.state_size`.
    """
    build_cell(cell, input_size)
    base.check_state("state", state, cell)
    state = [
        tf.cast(tensor, cell.compute_dtype) if tensor.dtype.is_floating else tensor
        for tensor in map(tf.convert_to_tensor, tf.nest.flatten(state))
    ]
    if isinstance(cell, base.FusableCell):
        return cell.recurrence(state, training)
    if type(cell) is keras.layers.LSTMCell:  # a subclass may override `call`
        return standard.create_lstm_recurrence(cell, state, training)
    if type(cell) is not keras.layers.StackedRNNCells:
        return _create_generic_recurrence(cell, state, input_size, training)
    layers: list[Recurrence] = []
    for each, cell_state in split_state(cell, state):
        layer = create_recurrence(each, cell_state, input_size, training)
        layers.append(dropout.defer_projection(layer) if layers else layer)
        input_size = get_output_size(each)
    stack = stack_recurrences(layers)
    return replace(stack, state=lambda carry: _nest_state(cell, stack.state(carry)))


def _nest_state(cell: Layer, state: Nest) -> Nest:
    sizes, tensors = cell.state_size, tf.nest.flatten(state)
    return tf.nest.pack_sequence_as(sizes, tensors) if tf.nest.is_nested(sizes) else tensors


def _create_generic_recurrence(
    cell: Layer, state: list[tf.Tensor], input_size: int, training: bool
) -> Recurrence:
    """Return a recurrence that calls `cell` at each step, as `keras.layers.RNN` does."""
    options = (
        {"training": training} if "training" in inspect.signature(cell.call).parameters else {}
    )
    mask_caches = dropout.find_mask_caches(cell)

    def run_step(inputs: list[tf.Tensor], carry: Nest, context: Nest, weights: Nest) -> Step:
        output, next_state = cell(inputs[0], _nest_state(cell, carry), **options)
        if not training:  # Keras 2 caches a mask of ones for this batch size
            dropout.reset_dropout_masks(mask_caches)
        return Step(output, tf.nest.flatten(next_state))

    def get_final_state(carry: Nest) -> Nest:
        dropout.reset_dropout_masks(mask_caches)
        return _nest_state(cell, carry)

    dropout.reset_dropout_masks(mask_caches)
    if training and mask_caches:
        # One step before the loop makes the cell draw and cache the masks for all steps.
        run_step([tf.zeros([tf.shape(state[0])[0], input_size], cell.compute_dtype)], state, (), ())
    return Recurrence(run_step, carry=state, state=get_final_state)
