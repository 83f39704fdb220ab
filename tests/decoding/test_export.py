"""Exported decoders, all run by one process that cannot import this package."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.decoding import Item
from tests.decoding.keras_models import CELL_VOCABULARY_SIZE, Model, draw_normal, layers
from tests.decoding.scripted import (
    END,
    START,
    satisfies_items,
)

LOADER_SCRIPT = """
import functools, pickle, sys
sys.modules["keras_topiccells"] = None  # any import of it now fails
import numpy as np
import tensorflow as tf

@functools.cache
def load_functions(path):
    if path.endswith(".tflite"):
        interpreter = tf.lite.Interpreter(path)
        assert b"Flex" not in open(path, "rb").read()  # how TensorFlow's operations are named
        return {x: interpreter.get_signature_runner(x) for x in interpreter.get_signature_list()}
    loaded = tf.saved_model.load(path)
    return {"serving_default": loaded.serve, "variable owner": loaded}

def call_function(path, name, inputs):
    try:
        return {key: np.array(x) for key, x in load_functions(path)[name](**inputs).items()}
    except tf.errors.InvalidArgumentError as error:
        return error.message

calls = pickle.load(sys.stdin.buffer)
with open("outputs", "wb") as file:
    pickle.dump({case: call_function(*call) for case, call in calls.items()}, file)
"""
CONTROLS = {
    "min_length": 3,
    "banned": [0, START],
    "no_repeat_ngram": 2,
    "repetition_penalty": 1.3,
    "prefix": [7],
    "max_length": 9,
}
CHOICES = [
    [Item([7], 2, 2), Item([3], 0, 0)],
    Item([[8, 9], 10]),
    Item([11], 5),
    Item([9]),
    Item(set(range(CELL_VOCABULARY_SIZE)) - {0, START, END, 11}, 0, 5),
    Item([12], 2),
]
CHOSEN = [[0, 1], [-1, 2], [-1, -1], [3, 2], [2, 0]]
INVALID_CHOICES = {
    "from 0 to 5": [[6, 0]],
    "share no token": [[1, 3]],
    "fit `max_length`=9": [[0, 2, 5]],
    "leave some token unnamed": [[2, 4]],
}
ACTION, TOPICS = abs(draw_normal(5, 2)), draw_normal(5, 3, 3)
ACTION_SPEC = tf.TensorSpec([None, 2], name="action")
TOPICS_SPEC = tf.TensorSpec(
    [5, 3, 3], name="topics"
)  # finished rows must be dropped from a static batch too


def get_chosen_items(numbers):
    return tf.nest.flatten([CHOICES[number] for number in numbers if number >= 0])


def get_fields(result):
    traces = {f"trace_{name}": values for name, values in result.traces.items()}
    actual = {**result._asdict(), "traces": None, **traces}
    return {name: values for name, values in actual.items() if values is not None}


def name_state_tensors(state):
    return {f"state_{index}": np.array(part) for index, part in enumerate(state)}


def bias_end_token(model, state):
    """Return the decoder, with the end token likeliest at first for two of the five inputs."""
    output, _ = model.cell(tf.identity(model.embedding(tf.fill([5], START))), state)
    logits = model.output_layer(output).numpy()
    margins = np.sort(np.delete(logits, END, 1).max(1) - logits[:, END])
    model.output_layer.bias.assign_add(
        np.eye(CELL_VOCABULARY_SIZE, dtype="f")[END] * margins[1:3].mean()
    )
    return model.decoder


@pytest.fixture(scope="module", name="cases")
def run_export_cases(tmp_path_factory):
    """Return the exported file's output and the expected output for each case."""
    directory, calls, expected = tmp_path_factory.mktemp("exported"), {}, {}

    def add_case(name, path, inputs, result, function="serving_default"):
        calls[name], expected[name] = (path, function, inputs), result

    cell = ktc.ActionWrapper(ktc.SCLSTMCell(6, action_size=2))
    state = cell.initial_state(ACTION)
    decoder = bias_end_token(Model(cell).randomize_weights(state), state)
    signature = {"initial_state": cell.initial_state, "input_signature": [ACTION_SPEC]}
    inputs = {"action": ACTION, "requirements": np.int32(CHOSEN)}
    controls = {**CONTROLS, "requirements": [*map(get_chosen_items, CHOSEN)]}
    decoder.export(directory / "action.tflite", choices=CHOICES, **signature, **CONTROLS)
    add_case(
        "LiteRT, action", "action.tflite", inputs, get_fields(decoder.greedy(state, **controls))
    )
    options = {"beam_width": 3, "n_best": 2, "length_penalty": 0.5, "trace": True}
    decoder.export(directory / "beam", "beam", choices=CHOICES, **signature, **CONTROLS, **options)
    result = get_fields(decoder.beam(state, **controls, **options))
    add_case("beam", "beam", inputs, result)
    time = np.max(result["lengths"][:1])
    single = {name: x[:1, :, :time] if x.ndim > 2 else x[:1] for name, x in result.items()}
    add_case("beam, one input", "beam", {name: x[:1] for name, x in inputs.items()}, single)
    for rule, numbers in INVALID_CHOICES.items():
        add_case(rule, "beam", {"action": ACTION[:1], "requirements": np.int32(numbers)}, rule)

    mta = ktc.MTAWrapper(layers.LSTMCell(5), topic_size=3, max_topics=4)
    state = mta.initial_state(TOPICS)
    model = Model(mta).randomize_weights(state)
    decoder = bias_end_token(model, state)
    signature = {"initial_state": mta.initial_state, "input_signature": [TOPICS_SPEC]}
    decoder.export(directory / "mta.tflite", max_length=9, **signature)
    add_case("LiteRT, MTA", "mta.tflite", {"topics": TOPICS}, get_fields(decoder.greedy(state, 9)))
    decoder.export(directory / "step.tflite", "step", **signature)
    add_case("LiteRT, start", "step.tflite", {"topics": TOPICS}, name_state_tensors(state), "start")
    tokens = np.int32([START, 4, 5, 6, 7])
    output, following = mta(tf.identity(model.embedding(tokens)), state)
    result = {
        "scores": tf.nn.log_softmax(model.output_layer(output)),
        **name_state_tensors(following),
    }
    add_case("LiteRT, step", "step.tflite", {"tokens": tokens, **name_state_tensors(state)}, result)

    cells = [layers.GRUCell(3), layers.SimpleRNNCell(3), ktc.ElmanCell(3), ktc.IndRNNCell(3)]
    state = list(draw_normal(4, 5, 3))
    parts = (
        layers.StackedRNNCells(cells),
        layers.Embedding(CELL_VOCABULARY_SIZE, 4),
        layers.Dense(CELL_VOCABULARY_SIZE),
    )
    decoder = ktc.Decoder(*parts)
    decoder.greedy(state)
    for index, weight in enumerate(weight for part in parts for weight in part.weights):
        weight.assign(draw_normal(index + 1, *weight.shape)[0])
    limits = np.int32([3, 9, 5, 1, 9])
    inputs, open_limits = (
        {**name_state_tensors(state), "max_length": limits},
        tf.TensorSpec([None], tf.int32),
    )
    result = get_fields(decoder.greedy(state, limits))
    for name, path in (("LiteRT, stack", "stack.tflite"), ("greedy", "greedy")):
        decoder.export(directory / path, max_length=open_limits)
        add_case(name, path, inputs, result)
    options = {"max_length": 6, "n": 2, "top_p": 0.9}
    decoder.export(directory / "sample", "sample", seed=tf.TensorSpec([], tf.int64), **options)
    for seed in (1, 2):
        result = get_fields(decoder.sample(state, seed=seed, **options))
        add_case(f"sample {seed}", "sample", {**name_state_tensors(state), "seed": seed}, result)

    command = [sys.executable, "-c", LOADER_SCRIPT]
    subprocess.run(command, input=pickle.dumps(calls), cwd=directory, check=True)
    outputs = pickle.loads((directory / "outputs").read_bytes())
    return {name: (outputs[name], expected[name]) for name in calls}


SAVED = ["greedy", "sample 1", "sample 2", "beam", "beam, one input"]
LITERT = [f"LiteRT, {name}" for name in ("action", "MTA", "stack", "start", "step")]


@pytest.mark.parametrize("name", SAVED + LITERT)
def test_exported_file_equals_decoder(cases, name):
    actual, expected = cases[name]
    assert actual.keys() == expected.keys()
    for field, values in expected.items():
        assert actual[field].shape == tuple(values.shape)
        np.testing.assert_allclose(actual[field], values, atol=1e-4, err_msg=field)


def test_export_cases_vary_in_length_and_satisfy_items(cases):
    assert not np.array_equal(cases["sample 1"][0]["ids"], cases["sample 2"][0]["ids"])
    for name in ("beam", "LiteRT, action", "LiteRT, MTA", "LiteRT, stack"):
        assert len(set(cases[name][0]["lengths"].flat)) > 1
    for name in ("beam", "LiteRT, action"):
        assert all(
            map(
                satisfies_items, map(get_chosen_items, CHOSEN), cases[name][0]["ids"][:, 0].tolist()
            )
        )


@pytest.mark.parametrize("rule", INVALID_CHOICES)
def test_incompatible_choices_raise_error(cases, rule):
    assert rule in cases[rule][0]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("a", {"mode": "best"}, "`mode` must be one of"),
        ("a.tflite", {"mode": "beam"}, "Export to a SavedModel instead"),
        ("a.tflite", {"trace": True}, "Export to a SavedModel instead"),
        ("a", {"mode": "step", "banned": [0]}, "takes no `banned`"),
        ("a", {"temperature": 2}, "Unknown option `temperature`"),
        ("a", {"initial_state": tf.identity}, "`input_signature` must list"),
        ("a", {"input_signature": [tf.TensorSpec([None, 9])]}, "`state` must be a list"),
        ("a", {"input_signature": [tf.TensorSpec([None, 3], name="a/b")]}, "Python identifier"),
        ("a", {"choices": [7]}, "`choices` must be a list of Items"),
        ("a", {"choices": [], "requirements": []}, "either `requirements`"),
        ("a", {"choices": [[], Item([7], 40)]}, r"`choices\[1\]`: the items take 40"),
        ("a", {"choices": [], "max_length": [3, 4]}, "once, for all inputs"),
    ],
)
def test_invalid_argument_raises_error_and_writes_nothing(tmp_path, path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Model(layers.GRUCell(3)).decoder.export(tmp_path / path, **options)
    assert not list(tmp_path.iterdir())


def test_existing_file_raises_error_and_is_preserved(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="exists and cannot be the directory"):
        Model(layers.GRUCell(3)).decoder.export("~/notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_unseeded_samples_differ_after_each_load(tmp_path):
    tf.random.set_seed(0)
    Model(layers.GRUCell(3)).decoder.export(tmp_path, "sample", max_length=9, min_length=9)
    served = (tf.saved_model.load(str(tmp_path)) for _ in range(2))
    first, second = (each.serve(tf.zeros([8, 3]))["ids"].numpy() for each in served)
    assert (first != second).any()
