"""The LSTM, and SC-LSTM with its reading gate (Wen et al. 2015, arXiv:1508.01745)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from keras_topiccells.backend.types import Array, Namespace, Weights
from keras_topiccells.functional.recurrence import (
    ArrayFunction,
    Nest,
    Product,
    Recurrence,
    Step,
    add_bias,
    apply_recurrent_dropout,
    create_cell_recurrence,
    stack_recurrences,
)


def create_lstm(
    xp: Namespace,
    weights: Weights,
    state: list[Array],
    fuse_gates: Callable[[], bool] | None = None,
    activation: ArrayFunction | None = None,
    recurrent_activation: ArrayFunction | None = None,
) -> Recurrence:
    """Return an LSTM for the state `[h, c]`, or an SC-LSTM for `[h, c, d]`.

    ::

        i, f, g, o = x_t W + h_{t-1} W_h + d W_d + b
        c_t = sigmoid(f) * c_{t-1} + sigmoid(i) * tanh(g) + tanh(d W_dc)
        h_t = sigmoid(o) * tanh(c_t)

    The terms in the action vector `d` are SC-LSTM's. The step does not change `d`.

    Args:
        weights: "kernel" (`W`), "recurrent_kernel" (`W_h`) and optionally "bias". SC-LSTM adds
            "action_kernel" (`W_dc`) and optionally "action_gate_kernel" (`W_d`).
        fuse_gates: returns whether to apply one sigmoid to all four parts, although that of `g` is
            unused; XLA vectorizes this form better. Each step calls it, because a loop may compile
            the step after this function returns.
        activation: replaces the tanh of `g` and of `c_t`.
        recurrent_activation: replaces the sigmoid.
    """
    tanh, sigmoid = activation or xp.tanh, recurrent_activation or xp.sigmoid

    def run_step(projected: list[Array], carry: Nest, context: Nest, weights: Nest) -> Step:
        [z], (h, c, *action) = projected, carry
        if "action_gate_kernel" in weights:
            z = weights["action_gate_kernel"](*action, plus=z)
        h = apply_recurrent_dropout(h, context)
        z = add_bias(weights["recurrent_kernel"](h, plus=z), weights)
        if fuse_gates and fuse_gates():
            z = xp.reshape(z, [-1, 4, z.shape[1] // 4])
            (i, f, _, o), g = xp.unstack(sigmoid(z), axis=1), xp.unstack(z, axis=1)[2]
        else:
            i, f, g, o = xp.split(z, 4, axis=1)
            i, f, o = sigmoid(i), sigmoid(f), sigmoid(o)
        c = f * c + i * tanh(g)
        if action:
            c += xp.tanh(weights["action_kernel"](*action))
        h = o * tanh(c)
        return Step(h, [h, c, *action])

    return create_cell_recurrence(run_step, weights, state)


def create_lstm_stack(
    xp: Namespace,
    weights: Sequence[Weights],
    state: list[Array],
    fuse_gates: Callable[[], bool] | None = None,
) -> Recurrence:
    """Return LSTMs with these `weights`, from the bottom up, and state `[h_1, c_1, h_2, ...]`."""
    layers = [
        create_lstm(xp, layer_weights, [h, c], fuse_gates)
        for layer_weights, h, c in zip(weights, state[::2], state[1::2], strict=True)
    ]
    return stack_recurrences(layers) if len(layers) > 1 else layers[0]


def create_reading_gate(
    xp: Namespace,
    layers: Sequence[Recurrence],
    weights: Weights,
    alphas: Sequence[float] | None = None,
    skip_connections: bool = True,
) -> Recurrence:
    """Return SC-LSTM `layers`, from the bottom up, with a gate that reduces their action vector.

    ::

        r_t = sigmoid(w_t W_wr + sum_l alpha_l h^l_{t-1} W_hr^l + d_{t-1} W_dr + b)
        d_t = r_t * d_{t-1}

    Every layer then takes its step with `d_t`. The carry is `[h_1, c_1, h_2, c_2, ..., d]`. The
    traces are "gate" (`r_t`), "action" (`d_t`) and "spent" (`d_{t-1} - d_t`).

    Args:
        weights: "w_wr/kernel" and "w_hr/kernel", and optionally "w_dr/kernel", "w_wr/bias" and
            "w_hr/bias". If they have fewer columns than `d`, `r_t` is 1 for its leading features.
        alphas: one for each layer; 0.5 by default.
        skip_connections: feed `w_t` to every layer, and output all hidden vectors concatenated.
    """
    layers = [layers[0], *(layer.defer_projection() for layer in layers[1:])]
    alphas = alphas or [0.5] * len(layers)
    action, w_wr = layers[0].carry[2], weights["w_wr/kernel"]
    held_count = action.shape[1] - w_wr.shape[1]

    def compute_gate(z: Array, carry: Nest, weights: Nest) -> Array:
        d = carry[-1]
        if "w_dr/kernel" in weights:
            z = weights["w_dr/kernel"](d, plus=z)
        z = weights["w_hr/kernel"](scale_hidden_vectors(xp, carry, alphas), plus=z)
        r = xp.sigmoid(add_bias(add_bias(z, weights, "w_wr/bias"), weights, "w_hr/bias"))
        return xp.concat([xp.ones_like(d[:, :held_count]), r], axis=1) if held_count else r

    def run_step(projected: list[Array], carry: Nest, contexts: Nest, weights: Nest) -> Step:
        gate_input, layer_input, *skip_input = projected
        r = compute_gate(gate_input, carry, weights[0])
        d = r * carry[-1]
        memory: list[Array] = []
        for layer, h, c, *arguments in zip(layers, carry[::2], carry[1::2], contexts, weights[1:]):
            if memory:
                layer_input = xp.concat([*skip_input, memory[-2]], axis=1)
            memory += layer.step([layer_input], [h, c, d], *arguments).carry[:2]
        output = xp.concat(memory[::2], axis=1) if skip_input else memory[-2]
        return Step(output, [*memory, d], {"gate": r, "action": d, "spent": carry[-1] - d})

    kernels = (w_wr, *layers[0].kernels)
    if skip_connections and len(layers) > 1:  # the identity passes `w_t` itself to the step
        kernels += (xp.eye(w_wr.shape[0], dtype=w_wr.dtype),)
    gate_weights = {
        name: Product(weight) if name.endswith("kernel") else weight
        for name, weight in weights.items()
        if name != "w_wr/kernel"
    }
    return replace(
        layers[0],
        step=run_step,
        carry=[*(part for layer in layers for part in layer.carry[:2]), action],
        kernels=kernels,
        weights=[gate_weights, *(layer.weights for layer in layers)],
        context=[layer.context for layer in layers],
        top=lambda carry: carry[-3],
    )


def scale_hidden_vectors(xp: Namespace, carry: list[Array], alphas: Sequence[float]) -> Array:
    """Return `[alpha_1 h^1; alpha_2 h^2; ...]`, which the gate multiplies by `W_hr`."""
    return xp.concat([alpha * h for alpha, h in zip(alphas, carry[::2])], axis=1)
