"""The penalties of SC-LSTM and MTA, for each example. `mask`, `[batch, time]`, is 0 at padding."""

import math

from keras_topiccells.backend.types import Array, Namespace

MAX_EXPONENT = math.log(1e8)  # above it, the semantic cost is linear, so that it cannot overflow


def compute_semantic_cost(
    xp: Namespace,
    action: Array,
    spent: Array,
    mask: Array | None = None,
    eta: float = 1e-4,
    xi: float = 100.0,
    per_feature: bool = False,
) -> Array:
    """Return `|d_T| + sum_t eta * xi ** |d_t - d_{t-1}|` in the L1 norm, `[batch]`.

    `action` is `d_T`, and `spent` is `d_{t-1} - d_t`, `[batch, time, n]`. With `per_feature`, the
    power is computed for each feature before the sum over features.
    """
    change = xp.abs(spent) if per_feature else xp.sum(xp.abs(spent), axis=2, keepdims=True)
    exponent = change * math.log(xi)
    clipped = xp.minimum(exponent, MAX_EXPONENT)
    change_cost = eta * _sum_over_steps(xp, xp.exp(clipped) * (1 + (exponent - clipped)), mask)
    return xp.sum(xp.abs(action), axis=1) + xp.sum(change_cost, axis=1)


def compute_attention_sum_cost(
    xp: Namespace, budget: Array, attention: Array, mask: Array | None = None, weight: float = 0.1
) -> Array:
    """Return `weight * sum_j (phi_j - sum_t a_tj) ** 2`, `[batch]`; `budget` is `phi`."""
    error = budget - _sum_over_steps(xp, attention, mask)
    return weight * xp.sum(error * error, axis=1)


def _sum_over_steps(xp: Namespace, values: Array, mask: Array | None) -> Array:
    if mask is not None:
        values = xp.where(xp.astype(mask, bool)[:, :, None], values, xp.zeros_like(values))
    return xp.sum(values, axis=1)
