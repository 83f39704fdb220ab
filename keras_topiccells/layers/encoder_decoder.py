"""A sequence-to-sequence model built from any two Keras cells."""

from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend.assertions import assert_condition
from keras_topiccells.backend.compat import (
    Layer,
    compute_padding_mask,
    finish_build,
    keras,
    register,
)
from keras_topiccells.backend.layer_hooks import get_implicit_mask
from keras_topiccells.cells import adapters, base, conditions, configs
from keras_topiccells.decoding import Decoder
from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.layers.fused import FusedRNN, list_input_shapes
from keras_topiccells.layers.unroll.indexing import fill_masked_timesteps


@register
class EncoderDecoder(configs.NestedLayerConfig, configs.InternalLayerConfig, keras.Model):
    """An encoder whose final state initializes a decoder.

    ::

        s_0 = the encoder's final state, through a linear layer if the state sizes differ
        s_t = decoder_cell(y_{t-1}, s_{t-1})        with `steps`, decoder_cell(0, s_{t-1})
        o_t = h_t V + b

    Call it on `[source, target]`, or with `steps` on `source` alone. It shifts the target itself,
    so `o_t` predicts `y_t`, and `fit([source, target], target)` trains it. The output is
    `[batch, time, n]`: logits for tokens, and otherwise the features themselves.

    Tokens are `[batch, time]` ids, with 0 for padding. Features are `[batch, time, n]`.

    Args:
        encoder_cell, decoder_cell: Keras cells, or lists of cells to stack.
        source_words: the source vocabulary size, or None for features.
        target_words: the target vocabulary size, or None for features.
        target_size: the number of target features, or None for tokens.
        steps: run the decoder for this number of timesteps, without inputs.
        embedding_size: the width of both embeddings.
        mask_value: a timestep whose features all equal this is masked. A Keras mask works too.
        start_id: the decoder's first input token; for features, the first input is zeros.
        end_id: the token that ends each target, where decoding stops.

    >>> cells = keras.layers.GRUCell(8), keras.layers.LSTMCell(6)
    >>> model = EncoderDecoder(*cells, source_words=10, target_words=12)
    >>> model([tf.constant([[4, 5, 0]]), tf.constant([[7, 2]])]).shape
    TensorShape([1, 2, 12])
    """

    layer_arguments = ("encoder_cell", "decoder_cell")
    plain_arguments = (
        "source_words",
        "target_words",
        "target_size",
        "steps",
        "embedding_size",
        "mask_value",
        "start_id",
        "end_id",
        "name",
        "trainable",
    )

    def __init__(
        self,
        encoder_cell: Layer | list[Layer],
        decoder_cell: Layer | list[Layer],
        source_words: int | None = None,
        target_words: int | None = None,
        target_size: int | None = None,
        steps: int | None = None,
        embedding_size: int = 64,
        mask_value: float | None = None,
        start_id: int = 1,
        end_id: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        if (target_words is None) == (target_size is None):
            raise ValueError(
                "Pass either `target_words`, for tokens, or `target_size`, for features; got "
                f"{target_words!r} and {target_size!r}."
            )
        self.source_words = checks.check_optional_integer("source_words", source_words, minimum=2)
        self.target_words = checks.check_optional_integer("target_words", target_words, minimum=2)
        self.target_size = checks.check_optional_integer("target_size", target_size)
        self.steps = checks.check_optional_integer("steps", steps)
        self.embedding_size = checks.check_integer("embedding_size", embedding_size)
        self.mask_value = (
            None
            if mask_value is None
            else checks.check_number("mask_value", mask_value, minimum=tf.float32.min)
        )
        max_id = self.target_words - 1 if self.target_words and not steps else None
        self.start_id = checks.check_integer("start_id", start_id, minimum=0, maximum=max_id)
        self.end_id = checks.check_integer("end_id", end_id, maximum=max_id)

        self.encoder_cell = _validate_cell("encoder_cell", encoder_cell)
        self.decoder_cell = _validate_cell("decoder_cell", decoder_cell)
        self.encoder_rnn = FusedRNN(self.encoder_cell, return_state=True)
        self.decoder_rnn = FusedRNN(
            self.decoder_cell, return_sequences=True, zero_output_for_mask=True
        )
        self.source_embedding = self._create_embedding(source_words)
        self.target_embedding = self._create_embedding(None if steps else target_words)
        self.bridge = None
        if _get_state_sizes(self.encoder_cell) != _get_state_sizes(self.decoder_cell):
            self.bridge = self._create_internal_layer(
                keras.layers.Dense, sum(_get_state_sizes(self.decoder_cell))
            )
        self.output_layer = self._create_internal_layer(
            keras.layers.Dense, target_words or target_size
        )
        self.source_size: int | None = None

    def _create_embedding(self, word_count: int | None) -> keras.layers.Embedding | None:
        return (
            self._create_internal_layer(keras.layers.Embedding, word_count, self.embedding_size)
            if word_count
            else None
        )

    def __call__(self, inputs: Nest, *args: Any, **kwargs: Any) -> tf.Tensor:
        """Validate the inputs before Keras wraps their errors in its own messages."""
        parts = tf.nest.flatten(inputs)
        if len(parts) != (1 if self.steps else 2) or not all(hasattr(x, "shape") for x in parts):
            usage = "`source` alone, since `steps` is set" if self.steps else "`[source, target]`"
            raise ValueError(
                f"Call this EncoderDecoder on {usage}, as arrays or tensors; got {len(parts)} "
                "input(s). Without a target, use `make_decoder` or `forecast`."
            )
        parts = [conditions.convert_to_tensor(part) for part in parts]
        _check_sequence("source", parts[0], self.source_words, self.source_size)
        for target in parts[1:]:
            _check_sequence(
                "target", target, self.target_words, self.target_size, parts[0].shape[0]
            )
        return super().__call__(parts[0] if self.steps else parts, *args, **kwargs)

    def build(self, input_shape: Nest) -> None:
        shape = list_input_shapes(input_shape)[0]
        self.source_size = (
            self.embedding_size if self.source_words else checks.get_static_width("source", shape)
        )
        decoder_input_size = 1 if self.steps else self.target_size or self.embedding_size
        for layer, shape in (
            (self.source_embedding, (None, None)),
            (self.target_embedding, (None, None)),
            (self.encoder_rnn, (None, None, self.source_size)),
            (self.bridge, (None, sum(_get_state_sizes(self.encoder_cell)))),
            (self.decoder_rnn, (None, None, decoder_input_size)),
            (self.output_layer, (None, adapters.get_output_size(self.decoder_cell))),
        ):
            base.build_layer_once(layer, shape)
        finish_build(self)

    def encode(
        self, source: Nest, mask: tf.Tensor | None = None, training: bool | None = None
    ) -> list[tf.Tensor]:
        """Return the decoder's initial state for `source`, as a flat list."""
        source = conditions.convert_to_tensor(source)
        _check_sequence("source", source, self.source_words, self.source_size)
        base.build_layer_once(self, tuple(source.shape))
        mask = self._resolve_mask(source, get_implicit_mask(source) if mask is None else mask)
        x = _apply_embedding(
            _validate_ids("source", source, self.source_words), self.source_embedding
        )
        _, *state = tf.nest.flatten(self.encoder_rnn(x, mask=mask, training=training))
        if self.bridge is None:
            return state
        return tf.split(
            self.bridge(tf.concat(state, 1)), _get_state_sizes(self.decoder_cell), axis=1
        )

    def call(
        self,
        inputs: Nest,
        mask: Nest = None,
        training: bool | None = None,
        steps: int | None = None,
    ) -> tf.Tensor:
        """Return the outputs. `steps` overrides the constructor's value for this call."""
        source, *target = tf.nest.flatten(inputs)
        state = self.encode(source, tf.nest.flatten(mask)[0], training)
        target_mask = self.compute_mask(inputs, mask)
        if self.steps:
            steps = self.steps if steps is None else checks.check_integer("steps", steps)
            decoder_inputs = tf.zeros([tf.shape(source)[0], steps, 1], self.compute_dtype)
        elif steps is not None:
            raise ValueError(f"`steps`, {steps!r}, needs a model that was created with `steps`.")
        else:
            validated = _validate_ids("target", target[0], self.target_words)
            previous = _shift_target(
                validated, target_mask, self.start_id if self.target_words else 0
            )
            decoder_inputs = _apply_embedding(previous, self.target_embedding)
        hidden = self.decoder_rnn(
            decoder_inputs, initial_state=state, mask=target_mask, training=training
        )
        return self.output_layer(hidden)

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> tf.Tensor | None:
        """Return the target's mask, which excludes its padding from the loss and the metrics."""
        masks = [*tf.nest.flatten(mask), None]
        return None if self.steps else self._resolve_mask(inputs[1], masks[1])

    def _resolve_mask(self, sequence: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor | None:
        """Return `mask`, or else the mask that token id 0 or `mask_value` implies."""
        mask_value, axis = (0, None) if len(sequence.shape) == 2 else (self.mask_value, 2)
        if mask is not None or mask_value is None:
            return mask
        return compute_padding_mask(sequence, mask_value, axis)

    def make_decoder(self) -> Decoder:
        """Return a `Decoder` that shares this model's weights; its state is `encode(source)`."""
        if self.target_embedding is None:
            remedy = "Call the model on the source" if self.steps else "Use `forecast`"
            raise ValueError(
                f"`make_decoder` needs `target_words` and no `steps`. {remedy} instead."
            )
        return Decoder(
            self.decoder_cell, self.target_embedding, self.output_layer, self.start_id, self.end_id
        )

    def forecast(self, source: Nest, steps: int, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Generate `[batch, steps, target_size]` features autoregressively."""
        if self.steps or self.target_words:
            remedy = "Call the model on the source" if self.steps else "Use `make_decoder`"
            raise ValueError(f"`forecast` needs `target_size` and no `steps`. {remedy} instead.")
        state = self.encode(source, mask)
        recurrence = adapters.create_recurrence(self.decoder_cell, state, self.target_size or 0)
        carry, outputs = recurrence.carry, [tf.zeros([tf.shape(state[0])[0], self.target_size])]
        for _ in range(checks.check_integer("steps", steps)):
            projected = recurrence.project(tf.cast(outputs[-1], self.decoder_cell.compute_dtype))
            hidden, carry, _ = recurrence.step(
                projected, carry, recurrence.context, recurrence.weights
            )
            outputs.append(self.output_layer(recurrence.readout(hidden)))
        return tf.stack(outputs[1:], axis=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "dtype": self.dtype_policy.name}

    def get_build_config(self) -> dict[str, Any] | None:
        return {"source_size": self.source_size} if self.source_size else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build((None, None, config["source_size"]))


def _validate_cell(name: str, value: Nest) -> Layer:
    cell = adapters.convert_to_cell(value, name)
    if adapters.get_condition_hint(cell):
        raise ValueError(
            f"`{name}` ({type(cell).__name__}) needs a condition, which a source cannot supply. "
            "Run an encoder yourself, and pass its state to `initial_state` as `inner_state`."
        )
    if any(tf.TensorShape(size).rank != 1 for size in tf.nest.flatten(cell.state_size)):
        raise ValueError(f"`{name}` must have vectors as its state, got sizes {cell.state_size}.")
    return cell


def _get_state_sizes(cell: Layer) -> list[int]:
    return [tf.TensorShape(size)[0] for size in tf.nest.flatten(cell.state_size)]


def _check_sequence(
    name: str, x: tf.Tensor, vocabulary_size: int | None, size: int | None, batch: int | None = None
) -> None:
    if vocabulary_size:
        checks.check_shape(name, x.shape, batch=batch, time=None)
    elif len(x.shape) == 2:
        raise ValueError(
            f"`{name}` must have shape [batch, time, features], got {list(x.shape)}. "
            f"For token ids, create the model with `{name}_words`."
        )
    else:
        checks.check_shape(name, x.shape, batch=batch, time=None, features=size)
        checks.check_floating_dtype(name, x.dtype)


def _validate_ids(name: str, sequence: tf.Tensor, vocabulary_size: int | None) -> tf.Tensor:
    """Return token ids as int32, after a runtime range check. Features are returned as is."""
    if vocabulary_size is None:
        return sequence
    ids = tf.cast(sequence, tf.int32)
    outside = (ids < 0) | (ids >= vocabulary_size)
    rule = f"`{name}` must hold ids from 0 to {vocabulary_size - 1}, or `{name}_words` be raised"
    return assert_condition(
        ~outside, rule, ids, shown=tf.reduce_max(tf.where(outside, ids, tf.int32.min))
    )


def _apply_embedding(sequence: tf.Tensor, embedding: keras.layers.Embedding | None) -> tf.Tensor:
    return sequence if embedding is None else embedding(sequence)


def _shift_target(target: tf.Tensor, mask: tf.Tensor | None, start_value: int) -> tf.Tensor:
    """Return the previous valid value at each timestep, and `start_value` at the first."""
    padding = [[0, 0], [1, 0], [0, 0]][: target.shape.rank]
    values = tf.pad(target, padding, constant_values=start_value)
    if mask is not None:
        values = fill_masked_timesteps(values, tf.pad(tf.cast(mask, tf.int32), padding[:2]))
    return values[:, :-1]
