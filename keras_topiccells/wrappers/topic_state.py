"""Initial states that hold topics: each one for attention, or their average for TAV."""

from numbers import Real
from typing import Any

import numpy as np
import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import Layer, finish_build, is_symbolic, keras, register
from keras_topiccells.cells import base, conditions, configs
from keras_topiccells.functional.attention import average_topics


def validate_topics(
    topics: Any, topic_mask: Any, size: int | None = None, max_topics: int | None = None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Return topics, `[batch, k, size]`, and their mask, `[batch, k]` or None, as tensors."""
    topics = conditions.convert_to_tensor(topics)
    checks.check_floating_dtype("topics", topics.dtype)
    checks.check_shape("topics", topics.shape, batch=None, topics=None, topic_size=size)
    if topic_mask is not None:
        topic_mask = conditions.convert_to_tensor(topic_mask)
        checks.check_shape(
            "topic_mask", topic_mask.shape, batch=topics.shape[0], topics=topics.shape[1]
        )
    if max_topics is not None and (topics.shape[1] or 0) > max_topics:
        raise ValueError(
            f"`topics` has {topics.shape[1]} topics per example, but `max_topics` is {max_topics}. "
            "Raise `max_topics`, or pass fewer."
        )
    return topics, topic_mask


def validate_length(length: Any, batch_size: int | None) -> float | tf.Tensor:
    """Return a planned length as a float, or as a tensor with one value or one for each example."""
    if isinstance(length, Real):
        return checks.check_number("length", length, minimum=1)
    length = conditions.convert_to_tensor(length)
    shape = list(length.shape)
    if shape not in ([], [1]):
        checks.check_shape("length", shape[:1] if shape[1:] == [1] else shape, batch=batch_size)
    # Zero is valid: it is the length of a row that is all padding.
    value = None if is_symbolic(length) else tf.get_static_value(length)
    if value is not None and not np.all(np.isfinite(value) & (value >= 0)):
        raise ValueError(
            f"`length` must hold finite step counts of at least 0, got {value.tolist()}."
        )
    return length


def mask_topics(topics: tf.Tensor, *masks: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
    """Zero the padded topics, even if they are NaN, and return them with a mask of their dtype.

    The first mask that is not None is used. Keras passes an Embedding's mask as `mask`, except
    that Keras 3 calls it `topics_mask` when a layer gets a second tensor.
    """
    mask = next((each for each in masks if each is not None), None)
    if mask is None:
        return topics, tf.ones_like(topics[:, :, 0])
    mask = tf.cast(mask, tf.bool)
    return tf.where(mask[:, :, None], topics, tf.zeros_like(topics)), tf.cast(mask, topics.dtype)


def encode_coverage(coverage: tf.Tensor, dtype: str) -> tf.Tensor:
    """Return `coverage` as a state tensor of `dtype`.

    16 bits round `1 - 0.001` to 1, so those dtypes store a rounded value and its remainder.
    """
    if tf.as_dtype(dtype).size > 2:
        return tf.cast(coverage, dtype)
    coarse = tf.stop_gradient(tf.round(coverage * 128) / 128)
    return tf.cast(tf.concat([coarse, coverage - coarse], axis=1), dtype)


def decode_coverage(stored: tf.Tensor) -> tf.Tensor:
    """Invert `encode_coverage`; the result has at least 32 bits."""
    if stored.dtype.size > 2:
        return stored
    return tf.add(*tf.split(tf.cast(stored, tf.float32), 2, axis=1))


@register
class TopicState(conditions.StateLayer):
    """Coverage, flattened topics, their mask and the length, padded to `max_topics`.

    `sizes` is `[max_topics, topic_size]`. It is a layer so that it receives an Embedding's mask.
    """

    def call(
        self,
        topics: tf.Tensor,
        topic_mask: tf.Tensor | None = None,
        length: float | tf.Tensor | None = None,
        mask: tf.Tensor | None = None,
        topics_mask: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        (max_topics, size), dtype = self.sizes, self.compute_dtype
        topics, mask = mask_topics(tf.cast(topics, dtype), topic_mask, mask, topics_mask)
        batch, count = tf.shape(topics)[0], tf.shape(topics)[1]
        message = f"`topics` has more than `max_topics` ({max_topics}); raise it or pass fewer. Got"
        with tf.control_dependencies([tf.Assert(count <= max_topics, [message, count])]):
            # XLA removes the assertion, and rejects this negative size instead.
            padding = tf.zeros([batch, max_topics - count, size], dtype)
        topics = tf.reshape(tf.concat([topics, padding], axis=1), [batch, max_topics * size])
        mask = tf.ensure_shape(tf.concat([mask, padding[:, :, 0]], axis=1), [None, max_topics])
        length = tf.reshape(tf.cast(length, dtype), [-1, 1]) + tf.zeros([batch, 1], dtype)
        return [encode_coverage(tf.ones([batch, max_topics]), dtype), topics, mask, length]


@register
class TopicAverage(configs.InternalLayerConfig, Layer):
    """TAV: a cell's initial state from the mean of the topics (Feng et al. 2018).

    ::

        state_i = mean_j(e_j) A_i + b_i        for each part i of the state

    Args:
        cell: a Keras cell, of which only `state_size` is read, or that list of widths.

    >>> state = TopicAverage(keras.layers.LSTMCell(4))(tf.ones([2, 3, 5]))
    >>> [tuple(part.shape) for part in state]
    [(2, 4), (2, 4)]
    """

    def __init__(self, cell: Layer | list[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if getattr(cell, "condition_hint", None):
            raise ValueError(
                f"`cell` ({type(cell).__name__}) keeps a condition in its state, which an average "
                "cannot supply. Pass the widths of its h and c, such as [64, 64], and give the "
                "result to `initial_state` as `inner_state`."
            )
        sizes = tf.nest.flatten(getattr(cell, "state_size", cell))
        self.sizes = tuple(checks.check_integer("cell.state_size", size) for size in sizes)
        self.dense = self._create_internal_layer(keras.layers.Dense, sum(self.sizes), name="dense")

    def __call__(self, topics: Any, topic_mask: Any = None, **kwargs: Any) -> list[tf.Tensor]:
        """Return the flat state for `topics`, `[batch, k, topic_size]`."""
        size = self.dense.input_spec.axes[-1] if self.dense.built else None
        topics, topic_mask = validate_topics(topics, topic_mask, size)
        return super().__call__(topics, topic_mask=topic_mask, **kwargs)

    def build(self, topics_shape: tuple[int | None, ...]) -> None:
        base.build_layer_once(self.dense, (None, checks.get_static_width("topics", topics_shape)))
        finish_build(self)

    def call(
        self, topics: tf.Tensor, topic_mask: tf.Tensor | None = None, mask: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        mean = average_topics(xp, *mask_topics(topics, topic_mask, mask))
        return tf.split(self.dense(mean), self.sizes, axis=1)

    def compute_mask(self, inputs: tf.Tensor, mask: tf.Tensor | None = None) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cell": list(self.sizes)}
