"""The cells without gates: Elman's, and IndRNN (Li et al. 2018, arXiv:1803.04831)."""

from dataclasses import replace

from keras_topiccells.backend.types import Array, Namespace, Weights
from keras_topiccells.functional.recurrence import (
    ArrayFunction,
    Nest,
    Recurrence,
    Step,
    add_bias,
    apply_recurrent_dropout,
    create_cell_recurrence,
)


def create_elman(
    xp: Namespace, weights: Weights, state: list[Array], activation: ArrayFunction | None = None
) -> Recurrence:
    """Return Elman's cell, with the state `[h]`.

    ::

        h_t = tanh(x_t U + h_{t-1} W + b)
        o_t = h_t V + b_o

    `weights` holds "kernel" (`U`) and "recurrent_kernel" (`W`), and optionally "bias",
    "output_kernel" (`V`) and "output_bias". Without `V`, the output is `h_t`.
    """

    def run_step(projected: list[Array], carry: Nest, context: Nest, weights: Nest) -> Step:
        h = apply_recurrent_dropout(carry[0], context)
        z = add_bias(weights["recurrent_kernel"](h, plus=projected[0]), weights)
        h = (activation or xp.tanh)(z)
        return Step(h, [h])

    step_weights = {name: weights[name] for name in weights if not name.startswith("output_")}
    recurrence = create_cell_recurrence(run_step, step_weights, state)
    if "output_kernel" not in weights:
        return recurrence
    return replace(
        recurrence, readout=lambda h: add_bias(h @ weights["output_kernel"], weights, "output_bias")
    )


def create_indrnn(
    xp: Namespace, weights: Weights, state: list[Array], activation: ArrayFunction | None = None
) -> Recurrence:
    """Return the independently recurrent cell, with the state `[h]`.

    ::

        h_t = relu(x_t W + u * h_{t-1} + b)

    `weights` holds "recurrent_kernel" (`u`), and optionally "kernel" (`W`) and "bias". The carry
    has the dtype of `u`, which may be wider than that of `state`: 16 bits round 1.0007 to 1.
    """
    dtype, carry_dtype = state[0].dtype, weights["recurrent_kernel"].dtype

    def run_step(projected: list[Array], carry: Nest, context: Nest, weights: Nest) -> Step:
        h = apply_recurrent_dropout(carry[0], context)
        z = xp.astype(projected[0], carry_dtype) + weights["recurrent_kernel"] * h
        h = (activation or xp.relu)(add_bias(z, weights))
        return Step(xp.astype(h, dtype), [h])

    recurrence = create_cell_recurrence(run_step, weights, [xp.astype(state[0], carry_dtype)])
    return replace(recurrence, state=lambda carry: [xp.astype(carry[0], dtype)])


def clip_magnitude(xp: Namespace, u: Array, minimum: float, maximum: float | None) -> Array:
    """Return IndRNN's `u` with `minimum <= |u| <= maximum`; 0 becomes `+minimum`."""
    magnitude = xp.maximum(xp.abs(u), minimum)
    if maximum is not None:
        magnitude = xp.minimum(magnitude, maximum)
    return xp.where(u < 0, -magnitude, magnitude)
