"""Adapts a Keras cell, between an embedding and an output layer, to the graph runner."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import keras
from keras_topiccells.backend.trace_context import is_tensorflow_runtime
from keras_topiccells.backend.types import Tree
from keras_topiccells.cells import adapters
from keras_topiccells.cells.base import build_layer_once, check_state
from keras_topiccells.decoding.graph import matmul
from keras_topiccells.decoding.graph.memory import align_with_memory, stores_memory
from keras_topiccells.decoding.graph.tracing import trace_function
from keras_topiccells.decoding.search import StepModel
from keras_topiccells.functional.recurrence import Nest, Recurrence

_SMALL_TABLE = 2**22  # multiplications; below this, projecting all tokens is always faster
_NOT_LOGITS = (
    "`output_layer` must give logits, but it ends in a softmax. Remove the softmax and train with "
    "`from_logits=True`, or pass a function that takes the logarithm."
)


class CellAdapter:
    """A cell whose state is a flat list of tensors. It has the methods of `StepAdapter`."""

    def __init__(
        self,
        cell: keras.layers.Layer,
        embedding: keras.layers.Layer,
        output_layer: keras.layers.Layer,
        start_id: int,
        end_id: int,
    ) -> None:
        for name, layer in (("embedding", embedding), ("output_layer", output_layer)):
            if not callable(layer):
                raise TypeError(f"`{name}` must be a Keras layer or a function, got {layer!r}.")
        if getattr(output_layer, "activation", None) is keras.activations.softmax:
            raise ValueError(_NOT_LOGITS)
        self.components: tuple[keras.layers.Layer, ...] = (
            adapters.convert_to_cell(cell),
            embedding,
            output_layer,
        )
        self._cell, self._embedding, self._output_layer = self.components
        self._embedded_count = getattr(embedding, "input_dim", None)
        max_id = None if self._embedded_count is None else self._embedded_count - 1
        self._start_id = checks.check_integer("start_id", start_id, minimum=0, maximum=max_id)
        self._end_id = checks.check_integer("end_id", end_id, minimum=0)

    @property
    def default_signature(self) -> list[tf.TensorSpec]:
        """The specs of the cell's state."""
        sizes = map(tf.TensorShape, tf.nest.flatten(self._cell.state_size))
        return [tf.TensorSpec([None, *size], self._cell.dtype) for size in sizes]

    def get_structure_key(self, state: Tree) -> str:
        return "flat"

    def build(self, state: Tree) -> tuple[StepModel, list[tf.TensorSpec]]:
        """Also validate `state`, and create any missing weights."""
        check_state("state", tensors := tf.nest.flatten(state), self._cell)
        specs = [tf.TensorSpec(x.shape, y.dtype) for x, y in zip(self.default_signature, tensors)]
        # A function, unlike a layer, may use tensors of the graph that is being traced.
        with tf.init_scope() if isinstance(self._embedding, keras.layers.Layer) else nullcontext():
            vectors = tf.convert_to_tensor(self._embedding(tf.constant([self._start_id])))
        checks.check_shape("embedding(ids)", vectors.shape, rows=1, width=None)
        self._input_size = checks.get_static_width("embedding(ids)", vectors.shape)
        adapters.build_cell(self._cell, self._input_size)

        layer, output_size = self._output_layer, adapters.get_output_size(self._cell)
        if _is_linear_dense(layer) and isinstance(output_size, int):  # saves a trace
            build_layer_once(layer, (None, output_size))
            size = layer.units
        else:
            step = trace_function(self.run_step, tf.TensorSpec([None], tf.int32), specs)
            shape = step.structured_outputs[0].shape
            checks.check_shape("output_layer(outputs)", shape, rows=None, vocabulary_size=None)
            size = checks.get_static_width("output_layer(outputs)", shape)
        checks.check_integer("end_id", self._end_id, minimum=0, maximum=size - 1)
        if self._embedded_count is not None and self._embedded_count < size:
            raise ValueError(
                f"`output_layer` can choose among {size} ids, but `embedding` knows only "
                f"{self._embedded_count}. Give them the same vocabulary."
            )
        return StepModel(self.run_step, size, self._start_id, self._end_id), specs

    def create_search_model(
        self, model: StepModel, state: Tree, expected_row_count: tf.Tensor
    ) -> tuple[StepModel, Tree]:
        """`expected_row_count` estimates the number of rows in all steps together."""
        recurrence = adapters.create_recurrence(self._cell, state, self._input_size)
        if stores_memory(self._cell):
            recurrence = align_with_memory(
                recurrence, batch_size=tf.shape(tf.nest.flatten(state)[0])[0]
            )
        token_count = max(model.vocabulary_size, model.start_id + 1)
        project_tokens = self._create_projection(recurrence, token_count, expected_row_count)
        weights = matmul.split_large_products(recurrence.weights)
        # For a single row, TensorFlow's matrix multiplication wakes other threads, which takes
        # longer than multiplying two rows by a small matrix.
        shapes = (weight.shape for weight in self._cell.weights)
        duplicates_row = is_tensorflow_runtime() and matmul.fits_in_cache(*shapes)

        def gather_state(state: Nest, indices: tf.Tensor) -> Tree:
            """Also return the indices that pad the rows, and the number of unpadded rows."""
            if not duplicates_row:
                return *xp.take_tree(state[:2], indices), ()
            count = tf.size(indices)
            padded = tf.range(tf.where(count == 1, 2, count)) % count
            return *xp.take_tree(state[:2], tf.gather(indices, padded)), (padded, count)

        def run_step(token_ids: tf.Tensor, state: Nest) -> tuple:
            carry, context, padding = state

            def unpad_rows(x: tf.Tensor) -> tf.Tensor:
                return tf.slice(x, [0, 0], [padding[1], x.shape[1]]) if padding else x

            projected = project_tokens(tf.gather(token_ids, padding[0]) if padding else token_ids)
            nested_context = xp.unflatten_tree(recurrence.context, context)
            output, carry, traces = recurrence.step(projected, carry, nested_context, weights)
            if tf.TensorShape(output.shape).rank != 2 or matmul.fits_in_cache(
                [output.shape[1] or 0, token_count]
            ):
                logits = unpad_rows(self._compute_logits(recurrence, output))
            else:
                logits = self._compute_logits(recurrence, unpad_rows(output))
            return logits, (carry, context, padding), xp.map_tree(unpad_rows, traces)

        search_state = recurrence.carry, xp.flatten_tree(recurrence.context)
        return model._replace(step=run_step, gather_state=gather_state), search_state

    def run_step(self, token_ids: tf.Tensor, state: Nest) -> tuple:
        recurrence = adapters.create_recurrence(self._cell, state, self._input_size)
        arguments = recurrence.carry, recurrence.context, recurrence.weights
        output, carry, _ = recurrence.step(self._project_tokens(recurrence, token_ids), *arguments)
        results = zip(tf.nest.flatten(recurrence.state(carry)), state)
        return self._compute_logits(recurrence, output), [tf.cast(x, y.dtype) for x, y in results]

    def _create_projection(
        self, recurrence: Recurrence, token_count: int, expected_row_count: tf.Tensor
    ) -> Callable[[tf.Tensor], list[tf.Tensor]]:
        """With more rows than tokens, project each token once and then gather from that table."""
        if not (recurrence.kernels and is_tensorflow_runtime()):
            return partial(self._project_tokens, recurrence)
        if token_count * sum(math.prod(x.shape) for x in recurrence.kernels) < _SMALL_TABLE:
            return partial(xp.take_tree, self._project_tokens(recurrence, tf.range(token_count)))
        # Both variants are in the graph, and the unused one processes only two tokens.
        uses_table = expected_row_count > token_count
        table_size = tf.where(uses_table, token_count, min(token_count, 2))
        tables = self._project_tokens(recurrence, tf.range(table_size))
        direct_count = tf.where(uses_table, [2], [tf.int32.max])

        def project_tokens(ids: tf.Tensor) -> list[tf.Tensor]:
            projected = self._project_tokens(recurrence, tf.strided_slice(ids, [0], direct_count))
            return xp.update_if(uses_table, lambda _: xp.take_tree(tables, ids), projected)

        return project_tokens

    def _project_tokens(self, recurrence: Recurrence, token_ids: tf.Tensor) -> list[tf.Tensor]:
        vectors = tf.identity(self._embedding(token_ids))  # drops an Embedding's mask
        bottom = adapters.get_stack_cells(self._cell)[0]  # a stack may have another dtype
        return recurrence.project(tf.cast(vectors, bottom.compute_dtype))

    def _compute_logits(self, recurrence: Recurrence, output: tf.Tensor) -> tf.Tensor:
        layer, vectors = self._output_layer, recurrence.readout(output)
        is_dense = _is_linear_dense(layer) and layer.built and layer.dtype_policy.name == "float32"
        if (
            is_dense
            and tf.TensorShape(vectors.shape).rank == 2
            and matmul.should_split(layer.kernel)
        ):
            logits = matmul.multiply_in_halves(tf.cast(vectors, tf.float32), layer.kernel)
            return tf.nn.bias_add(logits, layer.bias) if layer.use_bias else logits
        logits = tf.cast(layer(vectors), tf.float32)
        operation = logits.op
        while operation.type in ("Identity", "Cast", "Reshape", "Squeeze", "EnsureShape"):
            operation = operation.inputs[0].op
        if operation.type == "Softmax":
            raise ValueError(_NOT_LOGITS)
        return logits


def _is_linear_dense(layer: keras.layers.Layer) -> bool:
    return type(layer) is keras.layers.Dense and layer.activation is keras.activations.linear
