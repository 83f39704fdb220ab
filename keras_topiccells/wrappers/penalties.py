"""The papers' penalties on TensorFlow. They use traces, because `add_loss` fails inside a loop."""

import tensorflow as tf
from numpy.typing import ArrayLike

from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.functional.penalties import compute_attention_sum_cost, compute_semantic_cost


def _promote_to_float(values: ArrayLike) -> tf.Tensor:
    """Return `values` as a floating-point tensor of at least 32 bits."""
    tensor = tf.convert_to_tensor(values)
    return tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float32)


def semantic_cost(
    action: ArrayLike,
    spent: ArrayLike,
    mask: tf.Tensor | None = None,
    eta: float = 1e-4,
    xi: float = 100.0,
    per_feature: bool = False,
) -> tf.Tensor:
    """Return SC-LSTM's penalty, `[batch]`, for features that remain or that change simultaneously.

    ::

        |d_T| + sum_t eta * xi ** |d_t - d_{t-1}|

    The paper does not specify the norm; this is L1. Above 1e8, the power continues linearly.

    Args:
        action: the final action vector `d_T`, `[batch, n]`.
        spent: the trace of `d_{t-1} - d_t`, `[batch, time, n]`.
        mask: `[batch, time]`, False at padding.
        per_feature: take the power of each feature and then sum, as the authors' code does.

    >>> round(float(semantic_cost([[0.25]], [[[0.5], [0.25]]])[0]), 5)
    0.25132
    """
    action, spent = _promote_to_float(action), _promote_to_float(spent)
    return compute_semantic_cost(xp, action, spent, mask, eta, xi, per_feature)


def attention_sum_cost(
    budget: ArrayLike, attention: ArrayLike, mask: tf.Tensor | None = None, weight: float = 0.1
) -> tf.Tensor:
    """Return MTA's penalty, `[batch]`, for topics whose total attention differs from the budget.

    ::

        weight * sum_j (phi_j - sum_t a_tj) ** 2

    Args:
        budget: `phi`, `[batch, max_topics]`, zero for padded topics.
        attention: the trace of `a_t`, `[batch, time, max_topics]`.
        mask: `[batch, time]`, False at padding.

    >>> round(float(attention_sum_cost([[2.0, 1.0]], [[[0.5, 0.5], [0.5, 0.5]]])[0]), 5)
    0.1
    """
    budget, attention = _promote_to_float(budget), _promote_to_float(attention)
    return compute_attention_sum_cost(xp, budget, attention, mask, weight)
