"""A `Recurrence`'s step function on flat lists of tensors, as loops and gradients need it."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import tensorflow as tf

from keras_topiccells.functional.recurrence import Nest, Product, Recurrence, Step
from keras_topiccells.layers.unroll.indexing import select_rows, set_static_shape

Tensors: TypeAlias = list[tf.Tensor]
#: `(index of the matrix in the flat weights, rows, plus) -> rows @ matrix + plus`
Matmul: TypeAlias = Callable[..., tf.Tensor]


class MatmulRecorder:
    """A `Matmul` that records the weight index and the result of each call."""

    def __init__(self, weights: Tensors) -> None:
        self.weights = weights
        self.indices: list[int] = []
        self.results: Tensors = []

    def __call__(self, index: int, rows: tf.Tensor, plus: tf.Tensor | None = None) -> tf.Tensor:
        self.indices.append(index)
        self.results.append(Product(self.weights[index])(rows, plus))
        return self.results[-1]


class FlatStep:
    """One masked timestep: a masked row keeps its carry and outputs zeros.

    Args:
        recurrence: the step function and its tensors.
        inputs: `[batch, time, input_size]`; only its static width, dtype and batch size are read.
        return_sequences: return the cell's output at every timestep. Otherwise that output is
            the last element of the carry.
        return_traces: return the traces after the output, in the order of `trace_names`.

    Attributes:
        carry, context, weights: those of `recurrence`, flattened; a `Product` becomes its matrix.
        matmul_indices: the index in `weights` of each matrix multiplication of one timestep.
        is_pure: whether the step function reads only its arguments and has no stateful ops, so
            that a backward pass can recompute it.
    """

    def __init__(
        self, recurrence: Recurrence, inputs: tf.Tensor, return_sequences: bool, return_traces: bool
    ) -> None:
        self.recurrence, self.return_sequences = recurrence, return_sequences
        leaves = tf.nest.flatten(recurrence.weights)
        self.weights = [tf.convert_to_tensor(getattr(leaf, "matrix", leaf)) for leaf in leaves]
        self.context = [tf.convert_to_tensor(part) for part in tf.nest.flatten(recurrence.context)]
        self.carry = [tf.convert_to_tensor(part) for part in tf.nest.flatten(recurrence.carry)]

        # Trace the step function once, without running it, to find its ops and output shapes.
        traced = tf.function(self._probe_step, autograph=False).get_concrete_function(
            [
                tf.TensorSpec([None, x.shape[-1]], inputs.dtype)
                for x in recurrence.kernels or [inputs]
            ],
            *tf.nest.map_structure(relax_batch_size, (self.carry, self.context)),
            [tf.TensorSpec(weight.shape, weight.dtype) for weight in self.weights],
        )
        is_stateful = any(op.op_def.is_stateful for op in traced.graph.get_operations())
        self.is_pure = not is_stateful and not traced.captured_inputs
        output, traces = tf.nest.map_structure(relax_batch_size, traced.structured_outputs)
        self.trace_names = sorted(traces) if return_traces else []
        self.output_specs = [output] * return_sequences + [traces[key] for key in self.trace_names]
        if not return_sequences:
            self.carry.append(tf.zeros([tf.shape(inputs)[0], *output.shape[1:]], output.dtype))

    def _probe_step(
        self, projected: Tensors, carry: Tensors, context: Tensors, weights: Tensors
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Return the output and the traces of one timestep, and set `matmul_indices`."""
        matmul = MatmulRecorder(weights)
        output, _, traces = self._run_step(projected, carry, context, weights, matmul)
        if tf.nest.is_nested(output):
            raise TypeError(f"`cell` must output one tensor at each timestep, got {output!r}.")
        self.matmul_indices = matmul.indices
        return output, traces

    def _run_step(
        self, projected: Tensors, carry: Tensors, context: Tensors, weights: Tensors, matmul: Matmul
    ) -> Step:
        leaves = [
            partial(matmul, index) if isinstance(leaf, Product) else weights[index]
            for index, leaf in enumerate(tf.nest.flatten(self.recurrence.weights))
        ]
        return self.recurrence.step(
            projected,
            self.unflatten_carry(carry),
            tf.nest.pack_sequence_as(self.recurrence.context, context),
            tf.nest.pack_sequence_as(self.recurrence.weights, leaves),
        )

    def unflatten_carry(self, carry: Tensors) -> Nest:
        """Return a flat carry in the structure of `recurrence.carry`."""
        structure = self.recurrence.carry
        return tf.nest.pack_sequence_as(structure, carry[: len(tf.nest.flatten(structure))])

    def __call__(
        self,
        projected: Tensors,
        masks: Tensors,
        carry: Tensors,
        context: Tensors,
        weights: Tensors,
        matmul: Matmul,
    ) -> tuple[Tensors, Tensors]:
        """Return the outputs and the next carry. `masks` has one `[batch]` mask, or is empty."""
        output, next_carry, traces = self._run_step(projected, carry, context, weights, matmul)
        outputs = [output] * self.return_sequences + [traces[name] for name in self.trace_names]
        next_carry = tf.nest.flatten(next_carry) + [output] * (not self.return_sequences)
        next_carry = [tf.cast(new, old.dtype) for new, old in zip(next_carry, carry)]
        if masks:
            outputs = [select_rows(masks[0], each, tf.zeros_like(each)) for each in outputs]
            next_carry = [select_rows(masks[0], new, old) for new, old in zip(next_carry, carry)]
        return outputs, copy_static_shapes(next_carry, carry)


def relax_batch_size(tensor: tf.Tensor) -> tf.TensorSpec:
    """Return the spec of `tensor` with an unknown batch size."""
    return tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype)


def copy_static_shapes(tensors: Tensors, references: Tensors) -> Tensors:
    """Give `tensors` the static shapes of `references`, as loop variables require."""
    return [set_static_shape(x, reference.shape) for x, reference in zip(tensors, references)]
