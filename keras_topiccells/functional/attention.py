"""Conditioning on topics: TAV, TAT and MTA (Feng et al. 2018, IJCAI, pp. 4078-4084).

`topics` holds the vectors `e_j`, `[batch, k, topic_size]`, and `mask` is `[batch, k]`. They have
the same dtype, and both are 0 at padding.
"""

from dataclasses import replace

from keras_topiccells.backend.constants import NEG_INF
from keras_topiccells.backend.types import Array, Namespace, Weights
from keras_topiccells.functional.recurrence import (
    ArrayFunction,
    Nest,
    Product,
    Recurrence,
    Step,
    add_bias,
    merge_traces,
)

MIN_BUDGET = 1e-3  # coverage decreases by attention / budget, which must be finite


def average_topics(xp: Namespace, topics: Array, mask: Array) -> Array:
    """Return `mean_j(e_j)`, `[batch, topic_size]`; 0 for an example without topics."""
    return xp.sum(topics, axis=1) / xp.maximum(xp.sum(mask, axis=1, keepdims=True), 1)


def compute_average_state(
    xp: Namespace, weights: Weights, topics: Array, mask: Array, part_count: int
) -> list[Array]:
    """Return TAV's initial state, `mean_j(e_j) @ kernel + bias`, in `part_count` equal parts."""
    state = xp.linear(average_topics(xp, topics, mask), weights["kernel"], weights["bias"])
    return xp.split(state, part_count, axis=1)


def compute_budget(
    xp: Namespace, weights: Weights, topics: Array, mask: Array, length: Array
) -> Array:
    """Return MTA's `phi`, each topic's total attention: `[batch, k]`, 0 at padding.

    ::

        phi_j = N * sigmoid([e_j; mean(e)] U_f)

    `length` is the planned number of steps `N`, `[batch]` or `[batch, 1]`. `weights` holds
    "u_f/kernel" and optionally "u_f/bias".
    """
    logits = compute_budget_logits(xp, weights, topics, mask)
    return xp.reshape(length, [-1, 1]) * xp.sigmoid(logits) * mask


def compute_budget_logits(xp: Namespace, weights: Weights, topics: Array, mask: Array) -> Array:
    """Return `[e_j; mean(e)] U_f`: `[batch, k]`, 0 at padding."""
    # By linearity, the second half of U_f can multiply each topic before the mean is taken.
    halves = xp.permute_dims(xp.reshape(weights["u_f/kernel"], [2, -1]), [1, 0])
    terms = xp.reshape(topics, [-1, topics.shape[2]]) @ halves
    own, shared = (xp.reshape(term, xp.shape(mask)) for term in xp.unstack(terms, axis=1))
    return add_bias(own + average_topics(xp, shared[:, :, None], mask), weights, "u_f/bias") * mask


def compute_scores(
    xp: Namespace, h: Array, context: Nest, weights: Nest, query_layer: ArrayFunction | None
) -> Array:
    """Return `v . tanh(h W + e_j U)`, `[batch, k]`, in a step of `create_topic_attention`."""
    query, keys = (query_layer or weights["W"])(h), context["keys"]
    hidden = xp.reshape(xp.tanh(keys + query[:, None]), [-1, keys.shape[2]])
    scores = add_bias(hidden @ weights["v/kernel"], weights, "v/bias")
    return xp.reshape(scores, xp.shape(keys)[:2])


def create_topic_attention(
    xp: Namespace,
    inner: Recurrence,
    weights: Weights,
    topics: Array,
    mask: Array,
    budget: Array | None = None,
    *,
    project_topics: bool = True,
    coverage: Array | None = None,
    keys: Array | None = None,
    query_layer: ArrayFunction | None = None,
) -> Recurrence:
    """Return `inner` with attention over topics: TAT, or MTA if a `budget` `phi` is provided.

    ::

        g_tj = C_{t-1,j} * v . tanh(h_{t-1} W + e_j U)
        a_t  = softmax_j(g_t)
        h_t  = inner([w_t; sum_j a_tj e_j])
        C_t  = max(C_{t-1} - a_t / phi, 0)             in TAT, C_t = 1

    The carry is `[inner.carry, C]`. The traces are "attention" (`a_t`) and "coverage" (`C_t`).

    Args:
        weights: "query_layer/kernel" (`W`), "memory_layer/kernel" (`U`) and "v/kernel", and
            optionally "query_layer/bias" and "v/bias".
        project_topics: multiply the topics by the kernels of `inner` once, not at each step. This
            widens the context, which a beam search gathers at each step.
        coverage: `C_0`, 1 by default. The softmax is computed in its dtype.
        keys: replaces `e_j U`.
        query_layer: replaces `W` with any function of `h_{t-1}`.
    """
    dtype, topic_size = topics.dtype, topics.shape[2]
    if project_topics and inner.kernels:
        # [w; sum_j a_j e_j] K = w K_w + sum_j a_j (e_j K_e)
        values = [xp.linear(topics, kernel[-topic_size:]) for kernel in inner.kernels]
        inner = replace(inner, kernels=tuple(kernel[:-topic_size] for kernel in inner.kernels))
    else:
        values, inner = [topics], inner.defer_projection()
    if keys is None:
        keys = xp.linear(topics, weights["memory_layer/kernel"])
    context = {
        "inner": inner.context,
        "keys": add_bias(keys, weights, "query_layer/bias"),
        "values": values,
        "mask": mask > 0,
    }
    if budget is not None:
        context["inverse_budget"] = 1 / xp.maximum(budget, MIN_BUDGET)
    step_weights: Nest = {name: weights[name] for name in ("v/kernel", "v/bias") if name in weights}
    if query_layer is None:
        step_weights["W"] = Product(weights["query_layer/kernel"])

    def get_query(carry: Nest) -> Array:
        return xp.astype(inner.top(carry[0]), dtype)

    def run_step(inputs: list[Array], carry: Nest, context: Nest, weights: Nest) -> Step:
        mask, coverage = context["mask"], carry[1]
        g = compute_scores(xp, get_query(carry), context, weights, query_layer)
        g = xp.astype(g, coverage.dtype)
        a = xp.softmax(xp.where(mask, g if budget is None else coverage * g, NEG_INF))
        a *= xp.astype(mask, a.dtype)  # an example without topics has no attention
        if budget is not None:
            coverage = xp.relu(coverage - a * context["inverse_budget"])
        sums = [xp.sum(xp.astype(a, dtype)[:, :, None] * e, axis=1) for e in context["values"]]
        if inner.kernels:
            inputs = [word + topic for word, topic in zip(inputs, sums)]
        else:
            inputs = [xp.concat([*inputs, *sums], axis=1)]
        output, inner_carry, trace = inner.step(
            inputs, carry[0], context["inner"], weights["inner"]
        )
        trace = merge_traces({"attention": a, "coverage": coverage}, trace)
        return Step(output, [inner_carry, coverage], trace)

    return replace(
        inner,
        step=run_step,
        carry=[inner.carry, xp.ones_like(mask, dtype=dtype) if coverage is None else coverage],
        context=context,
        weights={"inner": inner.weights, **step_weights},
        state=lambda carry: [inner.state(carry[0]), carry[1]],
        top=get_query,
    )
