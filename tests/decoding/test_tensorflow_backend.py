"""The detection of exporters and XLA, and the private TensorFlow APIs with their fallbacks."""

import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.backend import tensorflow_internals, trace_context
from tests.decoding.keras_models import Model, draw_normal, layers

EXPORTERS = {
    "keras": lambda model, path: model.export(path),
    "saved_model": tf.saved_model.save,
    "litert": lambda model, _: tf.lite.TFLiteConverter.from_keras_model(model).convert(),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_framework_exporter_is_detected(exporter, tmp_path):
    flags = []

    class Probe(layers.Layer):
        def call(self, inputs):
            flags.append(trace_context.is_exporting())
            return inputs * 2

    inputs = tf.keras.Input((2,), batch_size=1)
    model = tf.keras.Model(inputs, Probe()(inputs))
    tf.function(model)(tf.ones([1, 2]))
    assert not any(flags)
    flags.clear()
    EXPORTERS[exporter](model, str(tmp_path))
    assert any(flags)


@pytest.mark.parametrize("name", ["model", "model.tflite"])
def test_decoder_export_sets_format_flag(name, tmp_path):
    flags = set()

    def run_step(token_ids, state):
        flags.add((trace_context.is_exporting(), trace_context.is_exporting_litert()))
        return state + tf.cast(token_ids[:, None], tf.float32), state

    signature = tf.TensorSpec([None, 4])
    ktc.Decoder.from_step(run_step).export(tmp_path / name, "step", input_signature=signature)
    assert flags == {(True, name.endswith(".tflite"))}
    assert not trace_context.is_exporting_litert()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_private_xla_api_detects_compilation(jit_compile):
    assert bool(tf.function(trace_context.is_inside_xla, jit_compile=jit_compile)()) == jit_compile


def test_missing_private_xla_api_selects_default_graph(monkeypatch):
    monkeypatch.setattr(tensorflow_internals, "tf", object())
    assert not tf.function(trace_context.is_inside_xla, jit_compile=True)()


def test_private_determinism_api_reports_setting(monkeypatch):
    config = sys.modules["tensorflow.python.framework.config"]
    tf.config.experimental.enable_op_determinism()
    try:
        assert tensorflow_internals.is_op_determinism_enabled()
        monkeypatch.setitem(sys.modules, config.__name__, None)
        assert not tensorflow_internals.is_op_determinism_enabled()
    finally:
        config.disable_op_determinism()


def test_private_eager_api_is_available():
    function = tf.function(lambda x: x + 1).get_concrete_function(tf.TensorSpec([]))
    caller = tensorflow_internals.create_eager_caller(function, "")
    assert caller.__name__ == "call_as_operation"
    assert caller(tf.constant(1.0)) == [2]


def test_public_eager_fallback_equals_private_call(monkeypatch):
    model, state = Model(layers.GRUCell(3)), [draw_normal(2, 3)]
    expected = model.decoder.beam(state, 4)
    monkeypatch.setitem(sys.modules, "tensorflow.python.eager.execute", None)
    function = tf.function(lambda: tf.ones([])).get_concrete_function()
    assert tensorflow_internals.create_eager_caller(function, "").__name__ == "call_with_public_api"
    actual = ktc.Decoder(model.cell, model.embedding, model.output_layer).beam(state, 4)
    np.testing.assert_array_equal(actual.ids, expected.ids)
    np.testing.assert_array_equal(actual.scores, expected.scores)
