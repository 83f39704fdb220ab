import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests import zoo

keras = tf.keras
layers = keras.layers

TOKEN_IDS = np.array([[3, 0, 4, 5, 0, 0], [0, 1, 2, 3, 4, 5], [7, 7, 1, 0, 8, 0]], "int32")
TOPICS = np.array([[1, 2, 0], [3, 0, 0], [4, 5, 6]], "int32")
ACTION = np.random.default_rng(0).random((3, 5), "float32")

SERVING_SCRIPT = """
import sys
sys.modules["keras_topiccells"] = None  # importing it now fails
import numpy as np, tensorflow as tf
served = tf.saved_model.load("model")
np.savez("outputs.npz", *served.serve(list(np.load("inputs.npz").values())))
"""


def create_model_with_all_layers(batch_size=None):
    """Each output has a unique width, since the exporters name and order outputs differently."""
    words = keras.Input((None,), batch_size, dtype="int32", name="words")
    topics = keras.Input((3,), batch_size, dtype="int32", name="topics")
    action = keras.Input((5,), batch_size, name="action")
    x, vectors = (layers.Embedding(9, 3, mask_zero=True)(ids) for ids in (words, topics))
    sclstm = ktc.SCLSTM(2, return_sequences=True, return_traces=True, penalty=0.1)
    output, traces = sclstm([x, action])
    cells = layers.GRUCell(4), layers.LSTMCell(3)
    outputs = [
        output,
        ktc.MTALSTM(3, return_sequences=True)([x, vectors]),
        ktc.ElmanRNN(2, 4, bptt_steps=2, go_backwards=True)(x),
        traces["action"],
        ktc.DeepIndRNN(6, 1)(x),
        layers.RNN(ktc.IndRNNCell(7))(x),
        ktc.SequenceNormalization(causal=True)(layers.Dense(8)(x)),
        ktc.EncoderDecoder(*cells, source_words=9, target_words=9)([topics, words]),
    ]
    return zoo.randomize_weights(keras.Model([words, topics, action], outputs))


def assert_matches_model(actual, model, inputs):
    expected = model([tf.constant(each) for each in inputs])
    zoo.assert_close(sorted(actual.values(), key=lambda each: each.shape[-1]), expected)


def convert_to_tflite(model):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    return tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()


def test_saved_model_runs_without_package(tmp_path):
    model, inputs = create_model_with_all_layers(), [TOKEN_IDS, TOPICS, ACTION]
    model.export(str(tmp_path / "model"))
    assert b"_XlaMustCompile" not in (tmp_path / "model" / "saved_model.pb").read_bytes()
    np.savez(tmp_path / "inputs.npz", *inputs)
    subprocess.run([sys.executable, "-c", SERVING_SCRIPT], cwd=tmp_path, check=True)
    assert_matches_model(np.load(tmp_path / "outputs.npz"), model, inputs)


def test_tflite_runs_all_layers_at_any_length_with_builtin_ops():
    model = create_model_with_all_layers(batch_size=3)
    run_model = convert_to_tflite(model)
    for words in (TOKEN_IDS, TOKEN_IDS[:, 1:3].copy()):
        assert_matches_model(
            run_model(words=words, topics=TOPICS, action=ACTION), model, [words, TOPICS, ACTION]
        )


@pytest.mark.parametrize("exporter", ["archive", "saved_model", "tflite"])
@pytest.mark.parametrize("deep", [False, True])
def test_exported_stateful_layer_keeps_state(deep, exporter, tmp_path):
    layer = ktc.IndRNN(4, activation="tanh", stateful=True)
    if deep:
        layer = ktc.DeepIndRNN(4, 1, causal=True, stateful=True, use_xla=False)
    x = keras.Input((3, zoo.WIDTH), batch_size=5, name="x")
    model, series = zoo.randomize_weights(keras.Model(x, layer(x))), zoo.Batch().x
    model(series[:, :3], training=True)  # makes the normalization depend on the timestep
    layer.reset_state()
    expected = [model(series[:, :3]), model(series[:, 3:])]
    layer.reset_state()
    if exporter == "archive":
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", lambda x: model(x), [tf.TensorSpec(x.shape)])
        reset = tf.function(lambda: layer.reset_state() or True)
        reset.get_concrete_function()
        archive.add_endpoint("reset", reset)
        archive.write_out(str(tmp_path))
        served = tf.saved_model.load(str(tmp_path))
        served.serve(series[:, 3:])
        served.reset()
        run_model = served.serve
    elif exporter == "saved_model":
        tf.saved_model.save(model, str(tmp_path))
        served = tf.saved_model.load(str(tmp_path))
        run_model = served.signatures["serving_default"]
    else:
        runner = convert_to_tflite(model)

        def run_model(chunk):
            return runner(x=chunk.numpy())

    zoo.assert_close([run_model(series[:, :3]), run_model(series[:, 3:])], expected)


def test_function_traced_before_saving_keeps_values_and_gradients(tmp_path):
    batch, module = zoo.Batch(), tf.Module()
    module.layer = ktc.SCLSTM(4, penalty=0.1)
    module.layer([batch.x, batch.action])
    function = tf.function(lambda x: {"y": module.layer([x, batch.action], mask=batch.mask)})
    tf.saved_model.save(module, str(tmp_path), function.get_concrete_function(batch.x))
    served = tf.saved_model.load(str(tmp_path))
    results = []
    for run_model in (served.signatures["serving_default"], function):
        with tf.GradientTape() as tape:
            tape.watch(batch.x)
            y = run_model(x=batch.x)["y"]
        results.append([y, tape.gradient(y, batch.x)])
    zoo.assert_close(*results)
