"""Runs a cell over whole sequences with the options of a Keras RNN, as a function of tensors."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import tensorflow as tf

from keras_topiccells.backend.compat import Layer, list_state_shapes
from keras_topiccells.backend.snapshot import Snapshot
from keras_topiccells.cells import adapters, base, dropout
from keras_topiccells.layers.unroll import indexing, loop, truncation
from keras_topiccells.layers.unroll.flat_step import FlatStep, Tensors, relax_batch_size

#: The output, the flat final state, the traces, and each example's penalty if it was requested.
UnrollResults: TypeAlias = tuple[tf.Tensor, Tensors, dict[str, tf.Tensor], tf.Tensor | None]


def unroll_cell(
    cell: Layer,
    inputs: tf.Tensor,
    state: Tensors,
    mask: tf.Tensor | None = None,
    *,
    return_sequences: bool,
    go_backwards: bool,
    zero_output_for_mask: bool,
    return_traces: bool,
    return_penalty: bool,
    training: bool | None,
    use_xla: bool | None,
    bptt_steps: int | None,
) -> UnrollResults:
    """Run `cell` from `state` over `[batch, time, input_size]` inputs.

    `FusedRNN` and `ElmanRNN` document the options.
    """
    if go_backwards:
        inputs = tf.reverse(inputs, [1])
        mask = None if mask is None else tf.reverse(mask, [1])
    row_mask = None if mask is None else tf.reduce_any(mask, 1)
    recurrence = adapters.create_recurrence(cell, state, inputs.shape[2], bool(training))
    inputs = dropout.apply_input_dropout(recurrence, inputs)
    if bptt_steps is None:
        step = FlatStep(recurrence, inputs, return_sequences, return_traces or return_penalty)
        # Custom training loops often leave `training` at None.
        outputs, carry = loop.run_sequences(
            step, inputs, mask, use_xla, is_inference=training is False
        )
    else:
        step = FlatStep(recurrence, inputs, return_sequences=True, return_traces=False)
        h, last_h = truncation.run_truncated_bptt(step, inputs, mask, use_xla, bptt_steps)
        outputs, carry = [h], [last_h, indexing.apply_mask(last_h, row_mask)]
    outputs = [indexing.set_static_shape(x, [*inputs.shape[:2], *x.shape[2:]]) for x in outputs]
    carry = [indexing.set_static_shape(x, [inputs.shape[0], *x.shape[1:]]) for x in carry]

    if return_sequences:
        output = _apply_readout(recurrence.readout, outputs.pop(0), mask)
        if mask is not None and not zero_output_for_mask:
            output = indexing.fill_masked_timesteps(output, mask)
    else:
        output = _apply_readout(recurrence.readout, carry[-1], row_mask)
        if mask is not None and zero_output_for_mask:
            output = indexing.select_rows(
                tf.reduce_any(mask[:, -1:], 1), output, tf.zeros_like(output)
            )
    state = tf.nest.flatten(recurrence.state(step.unflatten_carry(carry)))
    traces = dict(zip(step.trace_names, outputs))
    penalty = _compute_penalty(cell, state, traces, mask) if return_penalty else None
    return output, state, traces, penalty


class GraphCache:
    """Graphs of `unroll_cell` for eager calls. Each graph accepts any batch size and length."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, Callable[..., UnrollResults]] = {}
        self._snapshot = Snapshot()  # of the cell at the last tracing

    def unroll_cell(
        self,
        cell: Layer,
        inputs: tf.Tensor,
        state: Tensors,
        mask: tf.Tensor | None,
        **options: Any,
    ) -> UnrollResults:
        """Call `unroll_cell`; in eager mode, through a graph that is retraced if `cell` changes."""
        if not tf.executing_eagerly():
            return unroll_cell(cell, inputs, state, mask, **options)
        if options["training"] and base.find_regularized_layer(cell):
            # An activity loss that a graph adds to `cell.losses` is unreadable outside of it. XLA
            # is off because an eager tape would differentiate its loop, which does not compile.
            return unroll_cell(cell, inputs, state, mask, **{**options, "use_xla": False})
        if not self._snapshot.is_current([cell]):
            self._functions.clear()
        masks = [] if mask is None else [mask]
        key = (*options.items(), inputs.dtype, mask is None, *(part.dtype for part in state))
        if is_new := key not in self._functions:
            signature = [
                tf.TensorSpec([None, None, inputs.shape[2]], inputs.dtype),
                [relax_batch_size(part) for part in state],
                *[tf.TensorSpec([None, None], tf.bool) for _ in masks],
            ]
            self._functions[key] = tf.function(
                lambda *tensors: unroll_cell(cell, *tensors, **options), signature, autograph=False
            )
        results = self._functions[key](inputs, list(state), *masks)
        if is_new:  # after tracing, which may itself assign attributes
            self._snapshot = Snapshot([cell])
        return results


def probe_traces(
    cell: Layer, input_size: int, dtype: str, check_penalty: bool = False
) -> dict[str, tf.Tensor]:
    """Return `[1, 1, ...]` zeros for each of a cell's traces, without running the cell.

    Raises:
        ValueError: if `check_penalty` is set and the cell defines no penalty.
    """
    with tf.init_scope():
        state = [tf.zeros(shape, dtype) for shape in list_state_shapes(cell.state_size, 1)]
        recurrence = adapters.create_recurrence(cell, state, input_size)
        inputs = tf.zeros([1, 1, input_size], dtype)
        step = FlatStep(recurrence, inputs, return_sequences=False, return_traces=True)
        traces = {
            name: tf.zeros([1, 1, *spec.shape[1:]], dtype)
            for name, spec in zip(step.trace_names, step.output_specs)
        }
        if check_penalty:
            _compute_penalty(cell, state, traces, None)
    return traces


def _apply_readout(
    readout: Callable[[tf.Tensor], tf.Tensor], values: tf.Tensor, mask: tf.Tensor | None
) -> tf.Tensor:
    """Apply `readout`, and mask the result so that its bias does not appear in the padding."""
    output = readout(values)
    return output if output is values else indexing.apply_mask(output, mask)


def _compute_penalty(
    cell: Layer, state: Tensors, traces: dict[str, tf.Tensor], mask: tf.Tensor | None
) -> tf.Tensor:
    total = adapters.sum_penalties(cell, state, traces, mask)
    if total is None:
        raise ValueError(
            f"`penalty` is set, but {type(cell).__name__} has none. ActionWrapper and MTAWrapper "
            "define one; for other cells, leave `penalty` at 0."
        )
    # A fully masked row is not an example, so its unused condition has no penalty.
    return total if mask is None else tf.where(tf.reduce_any(mask, 1), total, tf.zeros_like(total))
