"""Traces the search once for all batch sizes and option values, and runs the cached graphs."""

import secrets
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.snapshot import Snapshot
from keras_topiccells.backend.tensorflow_internals import create_eager_caller
from keras_topiccells.backend.trace_context import is_exporting, is_exporting_litert, is_inside_xla
from keras_topiccells.backend.types import Array, Tree
from keras_topiccells.decoding.arguments import check_batch_size, check_state_shapes
from keras_topiccells.decoding.graph.cell_adapter import CellAdapter
from keras_topiccells.decoding.graph.step_adapter import StepAdapter
from keras_topiccells.decoding.graph.tracing import call_in_inference_mode, trace_function
from keras_topiccells.decoding.results import Decoded
from keras_topiccells.decoding.search import NOT_FINITE, StepModel
from keras_topiccells.decoding.step_runner import BoundModel

_TRACE_LOCK = threading.RLock()  # Keras neither builds nor traces layers in a thread-safe way
_TYPICAL_LENGTH = 10

# A step is a few hundred small operations, and the default executor takes longer to pass them
# between threads than to run them. Under this one, each large operation still uses all cores.
_SINGLE_THREADED = "SINGLE_THREADED_EXECUTOR"


class BuiltModel(NamedTuple):
    """A model for the states that match `specs`, with its cached graphs."""

    model: StepModel
    specs: Tree
    graphs: dict[Hashable, Callable[..., Decoded]]


class GraphRunner:
    """Runs the search for the model of `adapter`."""

    def __init__(self, adapter: CellAdapter | StepAdapter) -> None:
        self.adapter = adapter
        self._built_models: dict[Hashable, BuiltModel] = {}
        self._previous_call: tuple[object, BuiltModel | None] = None, None  # skips validation
        self._snapshot = Snapshot()  # of `adapter.components`, as they were traced

    def build_model(self, state: Tree) -> tuple[BuiltModel, list[tf.Tensor]]:
        """Return the model for `state`, and the state's tensors.

        If an attribute of the model has changed since it was traced, all graphs are discarded.
        """
        leaves = xp.flatten_tree(state)
        shapes = [(x.dtype, x.shape) if hasattr(x, "shape") else None for x in leaves]
        signature = self.adapter.get_structure_key(state), shapes
        previous_signature, built = self._previous_call
        is_current = self._snapshot.is_current(self.adapter.components)
        if built is None or not is_current or signature != previous_signature:
            with _TRACE_LOCK:
                key = signature[0], *(x and (x[0], x[1][1:]) for x in shapes)
                built = self._update_cache(key, state)
                check_state_shapes(leaves)
                self._previous_call = signature, built
        tensors = [x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x) for x in leaves]
        if not tf.executing_eagerly():
            tensors[1:] = [check_batch_size("state", x, tensors[0]) for x in tensors[1:]]
        return built, tensors

    def _update_cache(self, key: Hashable, state: Tree) -> BuiltModel:
        if not self._snapshot.is_current(self.adapter.components):
            self._built_models, self._previous_call = {}, (None, None)
        if key not in self._built_models:
            model, specs = call_in_inference_mode(lambda: self.adapter.build(state))
            matches = (x for x in self._built_models.values() if repr(x.specs) == repr(specs))
            self._built_models[key] = next(matches, BuiltModel(model, specs, {}))
            self._snapshot = Snapshot(self.adapter.components)
        return self._built_models[key]

    def bind_state(self, state: Tree) -> BoundModel:
        """Validate `state`, and build the model if necessary."""
        built, tensors = self.build_model(state)
        return BoundModel(
            built.model, tensors[0], partial(self._run_graph, built, tensors), _create_seed
        )

    def _run_graph(
        self,
        built: BuiltModel,
        state: list[tf.Tensor],
        function: Callable[..., Decoded],
        *options: Tree,
        **flags: bool,
    ) -> Decoded:
        """`options` are arrays, None, or named tuples of those. `flags` are fixed in the graph."""
        leaves = _flatten_options(options)
        runtime = tf.executing_eagerly() or (is_inside_xla(), is_exporting_litert())
        kinds = [type(option) for option in options if isinstance(option, tuple)]
        key = function, runtime, *flags.items(), *kinds, *(x is None for x in leaves)
        if key not in built.graphs:
            with _TRACE_LOCK:
                if key not in built.graphs:
                    built.graphs[key] = self._trace_graph(
                        built, partial(function, **flags), options
                    )
                    self._snapshot = Snapshot(self.adapter.components)  # tracing may set attributes
        try:
            return built.graphs[key](*state, *(_convert_option(x) for x in leaves if x is not None))
        except tf.errors.InvalidArgumentError as error:
            if NOT_FINITE in error.message:
                raise ValueError(f"{NOT_FINITE}.") from None
            raise

    def _trace_graph(
        self, built: BuiltModel, function: Callable[..., Decoded], options: tuple
    ) -> Callable[..., Decoded]:
        """Return `function` as a graph that takes the tensors of the state and of `options`."""
        specs = (
            built.specs,
            xp.map_tree(lambda x: tf.TensorSpec([None] * len(x.shape), x.dtype), options),
        )

        def run_search(*tensors: tf.Tensor) -> Decoded:
            state, (first, *rest) = xp.unflatten_tree(specs, tensors)
            if tf.is_tensor(first):  # the ids to score
                row_count = tf.size(first)
            else:
                jobs_per_input, rows_per_job, _ = first.layout
                rows = tf.cast(tf.shape(tensors[0])[0] * jobs_per_input, tf.int64)
                row_count = rows * tf.cast(rows_per_job * _TYPICAL_LENGTH, tf.int64)
            model, state = self.adapter.create_search_model(built.model, state, row_count)
            return xp.map_tree(tf.stop_gradient, function(xp, model, state, first, *rest))

        trace_graph = partial(trace_function, run_search, *xp.flatten_tree(specs))
        if not tf.executing_eagerly():
            graph = trace_graph()
            return lambda *tensors: xp.map_tree(tf.stop_gradient, graph(*tensors))
        executor_type = _SINGLE_THREADED if len(tf.config.list_logical_devices()) == 1 else ""
        with tf.experimental.function_executor_type(executor_type):
            graph = trace_graph()
        if executor_type and _calls_functions(graph.graph):
            executor_type, graph = "", trace_graph()
        call_graph = create_eager_caller(graph, executor_type)
        trace_names = sorted(graph.structured_outputs.traces)

        def run_eagerly(*tensors: tf.Tensor) -> Decoded:
            outputs = call_graph(*tensors)
            fields = [*outputs, None][:5]  # `token_scores` is absent without `trace`
            return Decoded._make([*fields, dict(zip(trace_names, outputs[5:]))])

        return run_eagerly


def _calls_functions(graph: tf.Graph) -> bool:
    """Whether `graph` calls a function other than a loop's, as in `tf.cond` or a `tf.function`.

    Under the single-threaded executor, such a call waits for another thread and may deadlock.
    """
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    return any(
        value.HasField("func") or value.list.func
        for body in bodies
        for node in body
        if node.op not in ("While", "StatelessWhile")
        for value in node.attr.values()
    )


def _flatten_options(options: tuple) -> list[Array | None]:
    """`tf.nest.flatten`, which is slow for named tuples."""
    return [y for x in options for y in (_flatten_options(x) if isinstance(x, tuple) else [x])]


def _convert_option(value: Array) -> tf.Tensor:
    if isinstance(value, tf.Tensor):
        return value
    if value.size > 256 or not tf.executing_eagerly():
        return tf.constant(value)
    return _create_cached_tensor(value.tobytes(), value.dtype, value.shape)


@lru_cache(maxsize=256)
def _create_cached_tensor(data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> tf.Tensor:
    """Most options are the same in every call, and creating a tensor is slow."""
    return tf.constant(np.frombuffer(data, dtype).reshape(shape))


def _create_seed() -> Array | int:
    """Return a new seed for each call, derived from that of `tf.random.set_seed` if it is set."""
    if is_exporting():  # a seed stored in the file would give the same samples after every load
        bounds = {"minval": tf.constant(0, tf.int64), "maxval": 2**62}
        return tf.raw_ops.RandomUniformInt(shape=tf.zeros([0], tf.int32), **bounds)
    if not tf.executing_eagerly():
        return tf.random.uniform([], maxval=2**62, dtype=tf.int64)
    _, operation_seed = tf.compat.v1.random.get_seed(None)  # much faster than an operation
    return secrets.randbits(62) if operation_seed is None else operation_seed
