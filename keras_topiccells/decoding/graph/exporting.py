"""Writes a decoder as a SavedModel or a LiteRT file, which run without this package."""

import inspect
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import tensorflow as tf

from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.trace_context import set_export_format
from keras_topiccells.backend.types import Tree
from keras_topiccells.decoding.constraints.automata import Item
from keras_topiccells.decoding.graph.choices import build_choice_tables
from keras_topiccells.decoding.graph.runner import GraphRunner
from keras_topiccells.decoding.graph.tracing import ConcreteFunction, trace_function
from keras_topiccells.decoding.results import Decoded
from keras_topiccells.decoding.search import NOT_FINITE

_Specs = dict[str, tf.TensorSpec]
_Function: TypeAlias = tf.types.experimental.PolymorphicFunction


def export_decoder(
    path: str | os.PathLike[str],
    runner: GraphRunner,
    search: Callable[..., Decoded] | None,
    initial_state: Callable[..., Tree] | None,
    input_signature: Tree,
    choices: Iterable[Item | Iterable[Item]] | None,
    options: dict[str, Any],
) -> None:
    """Implement `Decoder.export`. If `search` is None, export a single step."""
    path, is_litert = Path(os.path.expanduser(path)), Path(path).suffix.lower() == ".tflite"
    if is_litert and search and (search.__name__ != "greedy" or options.get("trace")):
        raise ValueError(
            'LiteRT has the operations for the modes "greedy" and "step" only, and none for '
            "`trace`. Export to a SavedModel instead, with a path that does not end in .tflite."
        )
    if search is None and (options or choices is not None):
        name = min(options, default="choices")
        raise TypeError(f'The mode "step" does no search, so it takes no `{name}`.')
    if path.exists() and path.is_dir() == is_litert:
        expected = "a LiteRT file" if is_litert else "the directory of a SavedModel"
        raise ValueError(f"`path`, '{path}', exists and cannot be {expected}. Choose another name.")
    if input_signature is None and initial_state is None:
        input_signature = runner.adapter.default_signature
    inputs = _name_inputs(input_signature, prefix="input" if initial_state else "state")
    with set_export_format("litert" if is_litert else "saved_model"):
        create_state = initial_state or (lambda *x: tf.nest.pack_sequence_as(input_signature, x))
        create_state = trace_function(create_state, *inputs.values())
        if search is None:
            functions = _create_step_functions(runner, create_state, inputs)
        else:
            functions = {"serve": _create_serve(search, create_state, inputs, choices, options)}
        signatures = {
            "serving_default" if name == "serve" else name: function.get_concrete_function()
            for name, function in functions.items()
        }
    # Only the variables are saved, since each saved layer would be traced again.
    module = tf.Module()
    module.weights = [weight for function in signatures.values() for weight in function.variables]
    if not is_litert:
        for name, function in functions.items():
            setattr(module, name, function)
        tf.saved_model.save(module, os.fspath(path), signatures)
        return
    # This module has no attribute `serve`, since the converter would drop the other signatures.
    with tempfile.TemporaryDirectory() as directory:
        tf.saved_model.save(module, directory, signatures)
        content = tf.lite.TFLiteConverter.from_saved_model(directory, list(signatures)).convert()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _name_inputs(input_signature: Tree, prefix: str) -> _Specs:
    specs = tf.nest.flatten(input_signature)
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise TypeError(
            "`input_signature` must list a tf.TensorSpec for each argument of `initial_state`, "
            f'such as [tf.TensorSpec([None, 3], name="action")], got {input_signature!r}.'
        )
    return _validate_names(*((x.name or f"{prefix}_{index}", x) for index, x in enumerate(specs)))


def _validate_names(*pairs: tuple[str, tf.TensorSpec]) -> _Specs:
    names = [name for name, _ in pairs]
    if len(set(names)) < len(names) or not all(map(str.isidentifier, names)):
        raise ValueError(
            f"The exported inputs need different names, each a Python identifier, got {names}. "
            "Rename those in `input_signature`."
        )
    return dict(pairs)


def _create_serve(
    search: Callable[..., Decoded],
    create_state: ConcreteFunction,
    inputs: _Specs,
    choices: object,
    options: dict[str, Any],
) -> _Function:
    option_specs = {name: x for name, x in options.items() if isinstance(x, tf.TensorSpec)}
    if "requirements" in option_specs or (choices is not None and "requirements" in options):
        raise ValueError(
            "Pass either `requirements`, a list of Items for each input, or `choices`, which "
            "makes `requirements` an input of the exported model."
        )
    if choices is not None:
        item_lists = _convert_choices(choices)
        option_specs["requirements"] = tf.TensorSpec([None, None], tf.int32)

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        values = options | dict(zip(option_specs, tensors[len(inputs) :]))
        if choices is not None:
            values["requirements"] = partial(build_choice_tables, item_lists, tensors[-1])
        fields = search(create_state(*tensors[: len(inputs)]), **values)._asdict()
        traces = {f"trace_{name}": trace for name, trace in fields.pop("traces").items()}
        return {name: value for name, value in (fields | traces).items() if value is not None}

    return _compile_function(serve, _validate_names(*inputs.items(), *option_specs.items()))


def _convert_choices(choices: object) -> list[tuple[Item, ...]]:
    entries = choices if isinstance(choices, Iterable) else [None]
    item_lists = [tuple(entry) if isinstance(entry, Iterable) else (entry,) for entry in entries]
    if not all(isinstance(item, Item) for items in item_lists for item in items):
        raise TypeError(f"`choices` must be a list of Items, or of lists of them, got {choices!r}.")
    return item_lists


def _create_step_functions(
    runner: GraphRunner, create_state: ConcreteFunction, inputs: _Specs
) -> dict[str, _Function]:
    def name_tensors(state: Tree) -> dict[str, Any]:
        return {f"state_{index}": x for index, x in enumerate(xp.flatten_tree(state))}

    state_specs: Tree = None

    def start(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        nonlocal state_specs
        built, state = runner.build_model(create_state(*tensors))
        state_specs = built.specs
        return name_tensors(state)

    token_spec = tf.TensorSpec([None], tf.int32)
    start_function = _compile_function(start, inputs)
    start_function.get_concrete_function()
    step = trace_function(runner.adapter.run_step, token_spec, state_specs)

    def serve(tokens: tf.Tensor, *state: tf.Tensor) -> dict[str, tf.Tensor]:
        logits, next_state = step(tokens, xp.unflatten_tree(state_specs, state))
        return {"scores": xp.normalize_logits(logits, NOT_FINITE), **name_tensors(next_state)}

    specs = {"tokens": token_spec, **name_tensors(state_specs)}
    return {"serve": _compile_function(serve, specs), "start": start_function}


def _compile_function(function: Any, specs: _Specs) -> _Function:
    """Compile `function(*tensors)` so that it takes the inputs `specs`, by position or by name."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in specs])
    signature = [tf.TensorSpec.from_spec(spec, name) for name, spec in specs.items()]
    return tf.function(function, signature, autograph=False)
