"""The base class of every cell and wrapper."""

import warnings
from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import compat, layer_hooks
from keras_topiccells.cells.dropout import apply_input_dropout
from keras_topiccells.functional.recurrence import Nest, Recurrence, Traces


class FusableCell(compat.ExplicitJitOnly, layer_hooks.ReplicaLayer, compat.KerasCell):
    """A Keras cell whose equations are written once, as a `Recurrence`.

    `call` runs one step of it for `keras.layers.RNN` and tfa; `FusedRNN` and `Decoder` run the
    same step in their own loops. A subclass implements `state_size` (a flat list of widths, the
    hidden vector first), `build_weights` and `recurrence`.
    """

    #: The call that creates the state, for a cell that requires a condition; otherwise None.
    condition_hint: str | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_size: int | None = None

    @property
    def state_size(self) -> list[int]:
        raise NotImplementedError

    @property
    def output_size(self) -> int:
        return self.state_size[0]

    @property
    def top_size(self) -> int:
        """The width of `Recurrence.top`."""
        return self.state_size[0]

    def build_weights(self, input_size: int) -> None:
        """Create the weights for inputs of width `input_size`."""
        raise NotImplementedError

    def recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        """Return the cell's recurrence from `state`, with new dropout masks if `training`."""
        raise NotImplementedError

    def create_single_step_recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        """Like `recurrence`, without precomputation that is only faster over many steps."""
        return self.recurrence(state, training)

    def penalty(
        self, state: Nest, traces: Traces, mask: tf.Tensor | None = None
    ) -> tf.Tensor | None:
        """Return the paper's penalty for each example, `[batch]`, or None if there is none.

        Args:
            state: the final state.
            traces: `[batch, time, n]` values, as `FusedRNN(return_traces=True)` returns them.
            mask: `[batch, time]`, False at padding.
        """
        return None

    def read_state(self, state: Nest) -> dict[str, tf.Tensor]:
        """Return the tensors of a state by name."""
        return {"h": tf.nest.flatten(state)[0]}

    def add_weight(self, *args: Any, **kwargs: Any) -> tf.Variable:
        return super().add_weight(*args, **{**compat.NO_AUTOCAST, **kwargs})

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        checks.check_shape("inputs", input_shape, batch=None, features=self.input_size)
        if self.input_size is None:
            size = checks.get_static_width("inputs", input_shape)
            self.build_weights(size)
            self.input_size = size
        compat.finish_build(self)
        super().build(input_shape)

    def call(
        self, inputs: tf.Tensor, states: Nest, training: bool | None = None
    ) -> tuple[tf.Tensor, Nest]:
        """Run one step: return the output and next state for `[batch, input_size]` inputs."""
        checks.check_shape("inputs", inputs.shape, batch=None, features=self.input_size)
        checks.check_floating_dtype("inputs", inputs.dtype)
        if training:
            for layer in compat.list_sublayers(self):
                check_no_activity_regularizer(layer, "Run the cell in `FusedRNN`")
        check_state("state", states, self)
        state = [tf.cast(tensor, self.compute_dtype) for tensor in tf.nest.flatten(states)]
        recurrence = self.create_single_step_recurrence(state, bool(training))
        inputs = apply_input_dropout(recurrence, tf.cast(inputs, self.compute_dtype))
        output, carry, _ = recurrence.step(
            recurrence.project(inputs), recurrence.carry, recurrence.context, recurrence.weights
        )
        # RNN loops require the next state to have the container type of `states`.
        next_state = tf.nest.pack_sequence_as(states, tf.nest.flatten(recurrence.state(carry)))
        return recurrence.readout(output), next_state

    def get_initial_state(
        self,
        inputs: tf.Tensor | None = None,
        batch_size: int | tf.Tensor | None = None,
        dtype: tf.DType | None = None,
    ) -> list[tf.Tensor]:
        """Return a state of zeros."""
        if self.condition_hint:
            # Not an error, because tfa's AttentionWrapper always requests this state.
            warnings.warn(
                f"{type(self).__name__} was asked for a default state, which holds no condition. "
                f"Use {self.condition_hint} as its initial state.",
                stacklevel=2,
            )
        if batch_size is None:
            batch_size = tf.shape(inputs)[0]
        return [tf.zeros([batch_size, size], self.compute_dtype) for size in self.state_size]


def find_regularized_layer(layer: compat.Layer) -> compat.Layer | None:
    """Return the first of `layer` and its sublayers that has an `activity_regularizer`, if any."""
    layers = (layer, *compat.list_sublayers(layer, recursive=True))
    return next((each for each in layers if each.activity_regularizer is not None), None)


def check_no_activity_regularizer(layer: compat.Layer, remedy: str) -> None:
    """Check a layer that runs inside a loop, and its sublayers, for an `activity_regularizer`."""
    if (regularized := find_regularized_layer(layer)) is not None:
        raise ValueError(
            f"Layer {regularized.name!r} has an `activity_regularizer`, whose loss Keras cannot "
            f"collect inside a recurrent loop. {remedy}, or remove the regularizer."
        )


def check_state(name: str, state: Nest, cell: compat.Layer, batch_size: int | None = None) -> None:
    """Check the count and static shapes of a state's tensors against any cell's `state_size`."""
    expected = compat.list_state_shapes(cell.state_size, batch_size)
    shapes = [tf.TensorShape(getattr(tensor, "shape", ())) for tensor in tf.nest.flatten(state)]
    if len(shapes) != len(expected) or not all(
        map(tf.TensorShape.is_compatible_with, shapes, expected)
    ):
        hint = getattr(cell, "condition_hint", None)
        raise ValueError(
            f"`{name}` must be a list of tensors with shapes "
            f"{', '.join(map(str, expected))}, got "
            f"{', '.join(map(str, shapes))}." + (f" Make it with {hint}." if hint else "")
        )


def build_layer_once(layer: compat.Layer, input_shape: tuple[int | None, ...]) -> None:
    """Build `layer` unless it is already built, as a shared layer may be."""
    if not getattr(layer, "built", True):
        with tf.name_scope(layer.name), tf.init_scope():
            layer.build(input_shape)
        layer.built = True
