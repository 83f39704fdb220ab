"""The description of a cell as a pure step function, which RNN layers and decoders run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from keras_topiccells.backend.types import Array, Weights

#: Nested lists, tuples and dicts of arrays, whose structure only their own step function knows.
Nest: TypeAlias = Any
Traces: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Product:
    """A weight matrix that a step multiplies by: `Product(W)(x, plus=b)` is `x @ W + b`.

    The fused loop computes its gradient in one matrix multiplication after the last step.
    """

    matrix: Array

    def __call__(self, rows: Array, plus: Array | None = None) -> Array:
        """Multiply `[batch, m]` rows by the `[m, n]` matrix, and add `plus`, `[batch, n]`."""
        product = rows @ self.matrix
        return product if plus is None else product + plus


class Step(NamedTuple):
    """The result of one step."""

    output: Array  # [batch, width], before any readout
    carry: Nest  # the same structure as the input carry
    trace: Traces = {}  # named [batch, n] values, for inspection and penalties


StepFunction: TypeAlias = Callable[[list[Array], Nest, Nest, Nest], Step]
ArrayFunction: TypeAlias = Callable[[Array], Array]


def merge_traces(outer: Traces, inner: Traces) -> Traces:
    """Merge a wrapper's traces with its inner cell's, prefixed "inner_" if any names collide."""
    if any(name in outer or name.startswith("inner_") for name in inner):
        inner = {f"inner_{name}": value for name, value in inner.items()}
    return {**inner, **outer}


def get_inner_traces(traces: Traces) -> Traces:
    """Return the `inner` argument of `merge_traces`, or all traces if no names collided."""
    names = [name for name in traces if name.startswith("inner_")]
    return {name.removeprefix("inner_"): traces[name] for name in names} or traces


def _return_input(value: Nest) -> Nest:
    return value


def get_first_array(nest: Nest) -> Array:
    """Return the first array of `nest`; the keys of a dict count in sorted order."""
    while isinstance(nest, Sequence | Mapping):
        nest = nest[min(nest) if isinstance(nest, Mapping) else 0]
    return nest


@dataclass(frozen=True)
class Recurrence:
    """A cell's step function, with its weights and initial state.

    An RNN layer or a decoder runs it as follows, and may project all time steps at once::

        carry = r.carry
        for x in inputs:
            output, carry, trace = r.step(r.project(x), carry, r.context, r.weights)
            y = r.readout(output)
        state = r.state(carry)

    Attributes:
        step: `(projected, carry, context, weights) -> Step`. Rows must not interact.
        carry: the values that change from step to step; a nest of `[batch, ...]` arrays.
        kernels: the matrices that the input is multiplied by; `projected` lists the results.
            Without any, `projected` is `[inputs]`.
        weights: a nest of the arrays and `Product`s that the step reads.
        context: the values that differ between examples but not between steps; a nest of
            `[batch, ...]` arrays.
        dropout: the dropout rate that the caller applies to the inputs before projecting them.
        seed: the seed of that dropout.
        readout: maps the step's outputs to the cell's, on the last axis.
        state: maps the last carry to the cell's state.
        top: selects the top layer's hidden vector from a carry, as the attention query.
    """

    step: StepFunction
    carry: Nest
    kernels: tuple[Array, ...] = ()
    weights: Nest = ()
    context: Nest = ()
    dropout: float = 0.0
    seed: int | None = None
    readout: ArrayFunction = _return_input
    state: Callable[[Nest], Nest] = _return_input
    top: Callable[[Nest], Array] = get_first_array

    def project(self, inputs: Array) -> list[Array]:
        """Multiply `[rows, input_size]` inputs by each kernel."""
        return [inputs @ kernel for kernel in self.kernels] or [inputs]

    def defer_projection(self, input_mask: Array | None = None) -> "Recurrence":
        """Move the projection into the step, for inputs that are not known before the loop.

        `input_mask`, `[batch, input_size]`, is a dropout mask for the inputs of every step.
        """
        if not self.kernels:
            return self

        def run_step(inputs: list[Array], carry: Nest, context: Nest, weights: Nest) -> Step:
            [x], (inner_weights, products) = inputs, weights
            if input_mask is not None:
                x, context = x * context[1], context[0]
            return self.step([product(x) for product in products], carry, context, inner_weights)

        return replace(
            self,
            step=run_step,
            kernels=(),
            dropout=0.0,
            context=self.context if input_mask is None else (self.context, input_mask),
            weights=(self.weights, [Product(kernel) for kernel in self.kernels]),
        )

    def extend_carry(self, initial: Array, update: Callable[..., Array]) -> "Recurrence":
        """Return a recurrence with the carry `[carry, extra]` and the state `[state, extra]`.

        `extra` starts as `initial`. Each step replaces it with `update(extra, output, arguments)`,
        where `arguments` are those of `self.step`.
        """

        def run_step(inputs: list[Array], carry: Nest, context: Nest, weights: Nest) -> Step:
            arguments = inputs, carry[0], context, weights
            output, inner_carry, trace = self.step(*arguments)
            return Step(output, [inner_carry, update(carry[1], output, arguments)], trace)

        return replace(
            self,
            step=run_step,
            carry=[self.carry, initial],
            state=lambda carry: [self.state(carry[0]), carry[1]],
            top=lambda carry: self.top(carry[0]),
        )


def create_cell_recurrence(step: StepFunction, weights: Weights, state: list[Array]) -> Recurrence:
    """Return the recurrence of one cell, whose input is multiplied by `weights["kernel"]`, if any.

    `step` gets the other `weights`, each matrix as a `Product`. The context is empty; for recurrent
    dropout, the caller replaces it with `[mask]`.
    """
    step_weights = {
        name: Product(weight) if len(weight.shape) == 2 else weight
        for name, weight in weights.items()
        if name != "kernel"
    }
    kernels = (weights["kernel"],) if "kernel" in weights else ()
    return Recurrence(step, state, kernels, step_weights)


def apply_recurrent_dropout(h: Array, context: Sequence[Array]) -> Array:
    """Multiply `h` by the mask in the context of `create_cell_recurrence`, if it has one."""
    return h * context[0] if context else h


def add_bias(z: Array, weights: Weights, name: str = "bias") -> Array:
    """Return `z + weights[name]`, or `z` if there is no such weight."""
    return z + weights[name] if name in weights else z


def stack_recurrences(layers: Sequence[Recurrence]) -> Recurrence:
    """Feed each of `layers`, from the bottom up, the output of the previous one.

    The carry, context, weights and state list those of the layers.
    """
    layers = [layers[0], *(layer.defer_projection() for layer in layers[1:])]

    def run_step(inputs: list[Array], carries: Nest, contexts: Nest, weights: Nest) -> Step:
        next_carries = []
        traces: Traces = {}
        for layer, *arguments in zip(layers, carries, contexts, weights):
            output, carry, trace = layer.step(inputs, *arguments)
            next_carries.append(carry)
            traces = merge_traces(trace, traces)
            if layer is not layers[-1]:
                inputs = [layer.readout(output)]
        return Step(output, next_carries, traces)

    return replace(
        layers[0],
        step=run_step,
        carry=[layer.carry for layer in layers],
        context=[layer.context for layer in layers],
        weights=[layer.weights for layer in layers],
        readout=layers[-1].readout,
        state=lambda carries: [layer.state(carry) for layer, carry in zip(layers, carries)],
        top=lambda carries: layers[-1].top(carries[-1]),
    )
