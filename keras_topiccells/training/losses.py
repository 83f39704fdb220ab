"""Cross-entropy, and the candidates of a sampled softmax."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

_ALWAYS_SAMPLED_COUNT = 200  # the most frequent words


def sum_token_losses(logits: tf.Tensor, targets: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Return each sequence's summed cross-entropy, `[batch]`.

    Args:
        logits: `[tokens, vocabulary_size]`, without rows for padding.
        targets: `[batch, time]` ids.
        indices: `[tokens]`, the index of each row of `logits` in the flattened `targets`.
    """
    losses = _compute_cross_entropy(logits, tf.gather(tf.reshape(targets, [-1]), indices))
    batch_size, length = tf.unstack(tf.shape(targets, indices.dtype))
    return tf.math.unsorted_segment_sum(losses, indices // length, batch_size)


@tf.custom_gradient
def _compute_cross_entropy(logits: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """`sparse_softmax_cross_entropy_with_logits`, whose own kernel takes twice as long on a CPU."""
    indices = tf.stack([tf.range(tf.size(targets)), targets], axis=1)
    probabilities = tf.nn.softmax(logits)
    # The target's probability may underflow to zero; the maximum probability cannot.
    margins = tf.reduce_max(logits, axis=1) - tf.gather_nd(logits, indices)

    def compute_gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        return tf.tensor_scatter_nd_sub(probabilities * upstream[:, None], indices, upstream), None

    return margins - tf.math.log(tf.reduce_max(probabilities, axis=1)), compute_gradient


def sample_candidates(
    vocabulary_size: int, required_ids: list[tf.Tensor], random: tf.random.Generator
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Sample the words of one training step's softmax: about 1,200 of 10,000.

    `required_ids` are always included. Any other word is included with a probability `p` that
    falls with its rank and is weighted by `1 / p`, so the softmax's denominator is unbiased.

    Returns:
        The sampled ids, each id's index among them, and the corrections to their logits.
    """
    ranks = np.arange(1, vocabulary_size + 1)
    prior = np.minimum(_ALWAYS_SAMPLED_COUNT / ranks, 1, dtype=np.float32)
    ids = tf.concat([tf.reshape(part, [-1]) for part in required_ids], 0)
    counts = tf.math.bincount(ids, minlength=vocabulary_size, maxlength=vocabulary_size)
    probabilities = tf.where(counts > 0, 1.0, prior)
    is_sampled = random.uniform([vocabulary_size]) < probabilities
    sampled_ids = tf.cast(tf.where(is_sampled)[:, 0], tf.int32)
    indices = tf.cumsum(tf.cast(is_sampled, tf.int32), exclusive=True)
    return sampled_ids, indices, -tf.math.log(tf.gather(probabilities, sampled_ids))
