"""Subclasses of `FusedRNN` that take a condition as a second input: `SCLSTM` and `MTALSTM`."""

from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend.compat import keras, register
from keras_topiccells.cells import SCLSTMCell
from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.layers.fused import Masks, list_input_shapes
from keras_topiccells.layers.named import NamedRNN
from keras_topiccells.layers.unroll.flat_step import Tensors
from keras_topiccells.wrappers import (
    ActionWrapper,
    MTAWrapper,
    ReadingGate,
    TopicAttention,
    topic_state,
)


class ConditionedRNN(NamedRNN):
    """A layer called on `[x, *condition]`, whose `build` creates the cell for that condition.

    With a condition, `initial_state` is `[h, c]`, for example from an encoder. Without one, it is
    the complete state that an earlier call returned. A stateful layer reads the condition only in
    the first call after a reset.
    """

    _usage: str  # the valid inputs, for error messages

    def _check_condition(self, condition: Tensors, batch_size: int | None) -> None:
        raise NotImplementedError

    def _get_cell_option(self, name: str) -> int | None:
        """Return a size from the cell or, before `build`, from the constructor's arguments."""
        return getattr(self.cell, name, getattr(self._cell_options, name, None))

    def _check_initial_state(self, inputs: Tensors, initial_state: Tensors | None) -> None:
        condition, state = self._split_inputs(inputs, initial_state)
        if condition:
            self._check_condition(condition, inputs[0].shape[0])
            if state and [part.shape[-1] for part in state] != [self.units] * 2:
                raise ValueError(
                    f"With a condition, `initial_state` must be [h, c], of width {self.units}, "
                    f"got shapes {[tuple(part.shape) for part in state]}. To continue from a "
                    "complete state, omit the condition."
                )
        elif self.cell is not None and (state or self._can_resume()):
            super()._check_initial_state(inputs, initial_state)
        else:
            raise ValueError(
                f"{type(self).__name__} needs a condition: call it on {self._usage}, got "
                f"{len(inputs)} input(s)."
            )

    def build(self, input_shape: Nest) -> None:
        if self.cell is None:
            shapes = list_input_shapes(input_shape)
            if len(shapes) < 2:
                raise ValueError(
                    f"{type(self).__name__} must be built for {self._usage}, got shape {shapes[0]}."
                )
            checks.get_static_width("the condition", shapes[1])
            self.cell = self._create_cell(condition_shape=shapes[1])
        super().build(input_shape)


@register
class SCLSTM(ConditionedRNN):
    """SC-LSTM over sequences: `ActionWrapper(SCLSTMCell(units, ...))`, called on `[x, action]`.

    It takes the arguments of the cell and of `FusedRNN`, and the wrapper's `gate` and `alpha`.

    >>> layer = SCLSTM(4, return_sequences=True, return_traces=True)
    >>> output, traces = layer([tf.ones([2, 7, 5]), tf.ones([2, 3])])
    >>> output.shape, traces["action"].shape
    (TensorShape([2, 7, 4]), TensorShape([2, 7, 3]))
    """

    _usage = "`[x, action]`"
    _max_condition_inputs = 1

    def __init__(
        self, units: int, gate: ReadingGate | None = None, alpha: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(units, gate=gate, alpha=alpha, **kwargs)

    @staticmethod
    def _construct_cell(
        units: int,
        gate: ReadingGate | None,
        alpha: float,
        condition_shape: tuple[int | None, ...] = (None, None),
        **options: Any,
    ) -> ActionWrapper:
        options.setdefault("action_size", condition_shape[-1] or getattr(gate, "action_size", 1))
        return ActionWrapper(SCLSTMCell(units, **options), gate, alpha)

    def _check_condition(self, condition: Tensors, batch_size: int | None) -> None:
        action_size = self._get_cell_option("action_size")
        checks.check_shape("action", condition[0].shape, batch=batch_size, action_size=action_size)

    def _create_initial_state(
        self, x: tf.Tensor, condition: Tensors, state: Tensors, masks: Masks
    ) -> Tensors:
        return self.cell.initial_state(condition[0], state or None) if condition else state


@register
class MTALSTM(ConditionedRNN):
    """MTA-LSTM over sequences: `MTAWrapper(LSTMCell(units, ...))`, called on `[x, topics]`.

    It takes the arguments of `keras.layers.LSTMCell` and of `FusedRNN`, and the wrapper's
    `attention` and `max_topics`. `max_topics` defaults to the number of topics at build time, with
    a minimum of 5. The topic mask is the implicit mask of `topics`, or `mask=[mask, topic_mask]`.

    The target length defaults to each example's number of valid timesteps. To set it, for example
    when a sequence is fed in chunks, call the layer on `[x, topics, length]`.

    >>> MTALSTM(4)([tf.ones([2, 7, 5]), tf.ones([2, 3, 6])]).shape
    TensorShape([2, 4])
    """

    _usage = "`[x, topics]` or `[x, topics, length]`"
    _max_condition_inputs = 2

    def __init__(
        self,
        units: int,
        attention: TopicAttention | None = None,
        max_topics: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, attention=attention, max_topics=max_topics, **kwargs)

    @staticmethod
    def _construct_cell(
        units: int,
        attention: TopicAttention | None,
        max_topics: int | None,
        topic_size: int | None = None,
        condition_shape: tuple[int | None, ...] = (None, None),
        **options: Any,
    ) -> MTAWrapper:
        for name in ("dropout", "recurrent_dropout"):  # Keras would clip these silently
            checks.check_number(name, options.get(name, 0.0), below=1)
        max_topics = max(condition_shape[1] or 0, 5) if max_topics is None else max_topics
        cell = keras.layers.LSTMCell(units, **options)
        return MTAWrapper(cell, attention, topic_size or condition_shape[-1] or 1, max_topics)

    def _check_condition(self, condition: Tensors, batch_size: int | None) -> None:
        topic_size = self._get_cell_option("topic_size")
        topics, _ = topic_state.validate_topics(
            condition[0], None, topic_size, self._get_cell_option("max_topics")
        )
        checks.check_shape("topics", topics.shape, batch=batch_size, topics=None, topic_size=None)
        if len(condition) > 1:
            topic_state.validate_length(condition[1], batch_size)

    def _create_initial_state(
        self, x: tf.Tensor, condition: Tensors, state: Tensors, masks: Masks
    ) -> Tensors:
        if not condition:
            return state
        mask = tf.ones_like(x[:, :, 0], tf.bool) if masks[0] is None else masks[0]
        length = condition[1] if len(condition) > 1 else tf.math.count_nonzero(mask, axis=1)
        topic_mask = masks[1] if len(masks) > 1 else None
        return self.cell.initial_state(condition[0], topic_mask, length, state or None)
