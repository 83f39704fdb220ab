"""`FusedRNN`: the Keras layer around the fused loop."""

import warnings
from typing import Any, Self, TypeAlias

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import compat, distribution, trace_context
from keras_topiccells.cells import adapters, base, conditions, configs
from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.layers.stateful import StatefulLayer, StateStore
from keras_topiccells.layers.unroll.flat_step import Tensors
from keras_topiccells.layers.unroll.sequences import GraphCache, probe_traces

Masks: TypeAlias = list[tf.Tensor | None]  # one element per input

# For an input below both limits, XLA's compilation takes longer than it saves.
_MIN_XLA_LENGTH = 32
_MIN_XLA_TOTAL_TIMESTEPS = 1024


@compat.register
class FusedRNN(compat.ExplicitJitOnly, configs.NestedLayerConfig, StatefulLayer):
    """Runs a cell over sequences, like `keras.layers.RNN` but faster.

    It projects the inputs of many timesteps at once, skips padding, and computes each weight's
    gradient in a few large matrix multiplications. That applies to any `FusableCell`, to
    `keras.layers.LSTMCell` and to stacks of those. Other cells run as in `keras.layers.RNN`.

    Call it on `[batch, time, features]`, with `initial_state`, `mask` and `training` as usual. It
    returns the output, optionally followed by the tensors of the final state and by the traces. As
    in Keras, the state of stacked cells has one entry per cell.

    Args:
        cell: a Keras cell, or a list of cells to stack.
        return_sequences: return the output of every timestep, not only of the last valid one.
        return_state: also return the final state.
        go_backwards: process the sequence in reverse; the outputs are in reverse order too.
        stateful: start from the previous call's final state, until `reset_state()`. An explicit
            `initial_state` takes precedence, unless it is part of a Functional model.
        zero_output_for_mask: output zeros at masked timesteps instead of repeating the previous
            output. Without `return_sequences`, this applies if the last timestep is masked.
        return_traces: also return a dict of the cell's per-timestep values, such as "attention".
            Each is `[batch, time, n]`, with zeros at masked timesteps.
        penalty: the weight with which the batch mean of the cell's `penalty` is added to the
            layer's losses. `fit` logs the unweighted value as the metric "<layer name>_penalty".
        use_xla: whether to compile the loop with XLA. None decides by the input and weight sizes.
        unroll: accepted for compatibility with Keras; it has no effect.

    >>> layer = FusedRNN(tf.keras.layers.LSTMCell(4), return_sequences=True, return_state=True)
    >>> [tuple(each.shape) for each in layer(tf.ones([2, 7, 3]))]
    [(2, 7, 4), (2, 4), (2, 4)]
    """

    layer_arguments = ("cell",)
    plain_arguments: tuple[str, ...] = (
        "return_sequences",
        "return_state",
        "go_backwards",
        "stateful",
        "zero_output_for_mask",
        "return_traces",
        "penalty",
        "use_xla",
        "unroll",
    )
    bptt_steps: int | None = None  # only ElmanRNN sets it
    _creates_cell = False  # whether `cell` may be None in the constructor
    _max_condition_inputs = 0  # the number of inputs after the first that can be a condition
    _has_symbolic_state = False  # a Functional model passes `initial_state` at every call

    def __init__(
        self,
        cell: compat.Layer | list[compat.Layer],
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        zero_output_for_mask: bool = False,
        return_traces: bool = False,
        penalty: float = 0.0,
        use_xla: bool | None = None,
        unroll: bool = False,
        **kwargs: Any,
    ) -> None:
        single_cell = (
            None if cell is None and self._creates_cell else adapters.convert_to_cell(cell)
        )
        if single_cell is not None:
            kwargs.setdefault("dtype", adapters.get_stack_cells(single_cell)[0].dtype_policy)
        super().__init__(stateful, autocast=False, **kwargs)
        self.cell: compat.Layer = single_cell
        self.return_sequences = bool(return_sequences)
        self.return_state = bool(return_state)
        self.go_backwards = bool(go_backwards)
        self.zero_output_for_mask = bool(zero_output_for_mask)
        self.return_traces = bool(return_traces)
        self.penalty = checks.check_number("penalty", penalty)
        if self.penalty:
            self.penalty_mean = compat.keras.metrics.Mean(name=f"{self.name}_penalty")
        self.use_xla = checks.check_optional_type("use_xla", use_xla, bool)
        self.unroll = bool(unroll)
        self._graph_cache = GraphCache()
        # `convert_to_cell` unwraps a list of one cell, whose state is still nested like a stack's.
        self._is_stack_of_one = isinstance(cell, list | tuple) and len(cell) == 1

    @property
    def _cell_dtype(self) -> str:
        """The compute dtype of the cell, which may differ from the dtype of the results."""
        return adapters.get_stack_cells(self.cell)[0].compute_dtype

    def __call__(self, inputs: Nest, initial_state: Nest = None, **kwargs: Any) -> Nest:
        """Validate the arguments before Keras wraps their errors in its own messages."""
        inputs = list(
            map(conditions.convert_to_tensor, inputs if _is_tensor_list(inputs) else [inputs])
        )
        x, mask = inputs[0], kwargs.get("mask")
        checks.check_floating_dtype("inputs", x.dtype)
        checks.check_shape("inputs", x.shape, batch=None, time=None, features=None)
        if initial_state is not None:
            kwargs["initial_state"] = list(
                map(conditions.convert_to_tensor, tf.nest.flatten(initial_state))
            )
            self._has_symbolic_state |= compat.is_symbolic(kwargs["initial_state"][0])
        if mask is not None and not _is_tensor_list(mask):
            kwargs["mask"] = conditions.convert_to_tensor(mask)
            checks.check_shape("mask", kwargs["mask"].shape, batch=x.shape[0], time=x.shape[1])
        self._check_initial_state(inputs, kwargs.get("initial_state"))
        if self.built:
            adapters.build_cell(self.cell, checks.get_static_width("inputs", x.shape))
        results = super().__call__(inputs if len(inputs) > 1 else x, **kwargs)
        if not self.return_state:
            return results
        end = len(results) - self.return_traces
        state = tf.nest.flatten(results[1:end])
        state = self._nest_state(state, initial_state, compat.is_symbolic(results[0]))
        return compat.Results([results[0], *state, *results[end:]])

    def _nest_state(self, state: Nest, initial_state: Nest = None, symbolic: bool = False) -> Nest:
        """Nest a flat state as Keras does. A stack's state is nested like its `initial_state`."""
        cells, sizes = adapters.get_stack_cells(self.cell), self.cell.state_size
        if cells[0] is self.cell and not self._is_stack_of_one:
            structure = sizes if isinstance(sizes, list | tuple) else tf.nest.flatten(sizes)
        elif isinstance(initial_state, list | tuple) and len(initial_state) == len(cells):
            structure = initial_state
        else:
            structure = [compat.get_stacked_state_structure(cell, symbolic) for cell in cells]
        return tf.nest.pack_sequence_as(list(structure), state)

    def _split_inputs(self, inputs: Tensors, state: Tensors | None) -> tuple[Tensors, Tensors]:
        """Return the condition and the initial state that a call provides; either may be empty."""
        if len(inputs) - 1 <= self._max_condition_inputs:
            return inputs[1:], state or []
        return [], state or inputs[1:]  # Keras 2's Bidirectional appends the state to the inputs

    def _can_resume(self) -> bool:
        """Whether a state is stored. In a graph, `StateStore.read_state` checks that at runtime."""
        return bool(self._store and (not tf.executing_eagerly() or self._store.has_state()))

    def _check_initial_state(self, inputs: Tensors, initial_state: Tensors | None) -> None:
        _, state = self._split_inputs(inputs, initial_state)
        hint = adapters.get_condition_hint(self.cell)
        if state:
            base.check_state("initial_state", state, self.cell, batch_size=inputs[0].shape[0])
        elif hint and not self._can_resume():
            raise ValueError(
                f"{type(self.cell).__name__} needs a condition: pass {hint} as `initial_state`."
            )

    def _create_initial_state(
        self, x: tf.Tensor, condition: Tensors, state: Tensors, masks: Masks
    ) -> Tensors:
        """Return the flat state that a sequence starts from; empty if a stored one is required."""
        if state or (self._store and adapters.get_condition_hint(self.cell)):
            return state
        return tf.nest.flatten(compat.get_default_state(self.cell, tf.shape(x)[0], x.dtype))

    def build(self, input_shape: Nest) -> None:
        shape = list_input_shapes(input_shape)[0]
        checks.check_shape("inputs", shape, batch=None, time=None, features=None)
        input_size = checks.get_static_width("inputs", shape)
        adapters.build_cell(self.cell, input_size)
        if self.stateful and not self._store:
            self._store = StateStore(self.cell.state_size, shape[0], self._cell_dtype)
        if self.penalty:
            probe_traces(self.cell, input_size, self._cell_dtype, check_penalty=True)
        super().build(input_shape)

    def call(
        self,
        inputs: Nest,
        initial_state: Tensors | None = None,
        mask: Nest = None,
        training: bool | None = None,
        inputs_mask: Nest = None,  # Keras 3's name for the implicit mask if a state is passed too
    ) -> Nest:
        masks = tf.nest.flatten(inputs_mask if mask is None else mask)
        training = None if training is None else bool(training)
        return self._compute_results(tf.nest.flatten(inputs), initial_state, masks, training)

    # AutoGraph only slows tracing. On `call`, this decorator would hide the signature from Keras 2.
    @tf.autograph.experimental.do_not_convert
    def _compute_results(
        self, inputs: Tensors, initial_state: Tensors | None, masks: Masks, training: bool | None
    ) -> Nest:
        x = tf.cast(inputs[0], self._cell_dtype)
        mask = None if masks[0] is None else tf.cast(masks[0], tf.bool)
        if self._store:
            x = self._store.assert_batch_size(x)
        condition, provided_state = self._split_inputs(inputs, initial_state)
        state = self._create_initial_state(x, condition, provided_state, masks)
        if self._store and (self._has_symbolic_state or not provided_state):
            state = self._store.read_state(default=state)

        output, state, traces, penalty = self._graph_cache.unroll_cell(
            self.cell,
            x,
            state,
            mask,
            return_sequences=self.return_sequences,
            go_backwards=self.go_backwards,
            zero_output_for_mask=self.zero_output_for_mask,
            return_traces=self.return_traces,
            return_penalty=bool(self.penalty),
            training=training,
            use_xla=self._resolve_use_xla(x.shape),
            bptt_steps=self.bptt_steps,
        )

        if self._store:
            self._store.write_state(state)
        if self._cell_dtype != self.compute_dtype:
            output, state, traces = tf.nest.map_structure(
                lambda part: tf.cast(part, self.compute_dtype) if part.dtype.is_floating else part,
                (output, state, traces),
            )
        if self.penalty:
            self.add_loss(
                distribution.mark_replica(self.penalty * distribution.average_over_batch(penalty))
            )
            # Keras 2 builds Functional models in the cross-replica context, where updates fail.
            if not (trace_context.is_exporting() or tf.distribute.in_cross_replica_context()):
                self.penalty_mean.update_state(penalty)
        results = (output, *state * self.return_state, *[traces] * self.return_traces)
        return compat.Results(results) if len(results) > 1 else output

    def _resolve_use_xla(self, input_shape: tf.TensorShape) -> bool | None:
        """Return `use_xla` for one call; None leaves the decision to the loop."""
        if not compat.is_xla_supported():
            if self.use_xla:
                warnings.warn(
                    "`use_xla=True` is ignored: XLA is unsupported on this platform, or op "
                    "determinism is enabled.",
                    stacklevel=2,
                )
            return False
        total = input_shape[:2].num_elements()
        is_small = (
            total is not None
            and total < _MIN_XLA_TOTAL_TIMESTEPS
            and input_shape[1] < _MIN_XLA_LENGTH
        )
        return False if is_small and self.use_xla is None else self.use_xla

    def compute_output_shape(self, input_shape: Nest) -> Nest:
        shape = list_input_shapes(input_shape)[0]
        if not self.built:
            self.build(input_shape)
        output_size = tf.TensorShape(adapters.get_output_size(self.cell))
        shapes: list[Nest] = [(*shape[: 2 if self.return_sequences else 1], *output_size)]
        if self.return_state:
            state = compat.list_state_shapes(self.cell.state_size, shape[0])
            shapes += self._nest_state(state, symbolic=True)
        if self.return_traces:
            input_size = checks.get_static_width("inputs", shape)
            traces = probe_traces(self.cell, input_size, self._cell_dtype)
            shapes.append({name: (*shape[:2], *x.shape[2:]) for name, x in traces.items()})
        return compat.Results(shapes) if len(shapes) > 1 else shapes[0]

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> Nest:
        # As in Keras, the mask is not reversed with the outputs; Bidirectional relies on that.
        mask = tf.nest.flatten(mask)[0] if self.return_sequences else None
        return [mask, *[None] * self._count_states()] if self.return_state else mask

    def _count_states(self) -> int:
        return len(tf.nest.flatten(self.cell.state_size)) if self.cell else 0

    @property
    def states(self) -> Nest:
        """The state variables of a stateful layer; otherwise as in `keras.layers.RNN`."""
        if self._store:
            return self._nest_state(self._store.variables)
        return compat.get_empty_states(self._count_states())

    def _list_export_variables(self) -> list[tf.Variable]:
        metric_variables = self.penalty_mean.variables if self.penalty else []
        return [*super()._list_export_variables(), *metric_variables]

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return {**config, "is_stack_of_one": True} if self._is_stack_of_one else config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict | None = None) -> Self:
        # In 0.3.0, whose configs lack `unroll`, `zero_output_for_mask` needed `return_sequences`.
        if "unroll" not in config and not config.get("return_sequences"):
            config = {**config, "zero_output_for_mask": False}
        arguments = {key: value for key, value in config.items() if key != "is_stack_of_one"}
        layer = super().from_config(arguments, custom_objects)
        layer._is_stack_of_one = config.get("is_stack_of_one", False)
        return layer


def _is_tensor_list(value: Nest) -> bool:
    """Whether `value` is a list of tensors, rather than one tensor or nested lists of numbers."""
    return isinstance(value, list | tuple) and (value[0] is None or hasattr(value[0], "shape"))


def list_input_shapes(input_shape: Nest) -> list[tuple[int | None, ...]]:
    """List the shapes in the argument of `build`, which is one shape or a list of shapes."""
    is_list = isinstance(input_shape[0], list | tuple | tf.TensorShape)
    return [tuple(shape) for shape in (input_shape if is_list else [input_shape])]
