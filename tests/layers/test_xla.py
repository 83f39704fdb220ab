"""When a model, or the loop of a layer, is compiled with XLA. GPUs are mocked."""

import platform

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism

import keras_topiccells as ktc
from keras_topiccells.backend.compat import KERAS_3
from tests.zoo import keras, layers

MODEL_FACTORIES = {
    "FusedRNN": lambda: keras.Sequential([ktc.FusedRNN(layers.LSTMCell(2))]),
    "SCLSTM": lambda: keras.Sequential([ktc.SCLSTM(2)]),
    "Bidirectional": lambda: keras.Sequential([layers.Bidirectional(ktc.IndRNN(2))]),
    "DeepIndRNN": lambda: keras.Sequential([ktc.DeepIndRNN(2, 1)]),
    "RNN": lambda: keras.Sequential([layers.RNN(ktc.IndRNNCell(2))]),
    "EncoderDecoder": lambda: ktc.EncoderDecoder(layers.GRUCell(2), layers.GRUCell(2), 5, 5),
}


@pytest.fixture
def mock_gpu(monkeypatch):
    devices = [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda device_type=None: devices)
    if KERAS_3:  # the mock must enable XLA for a model without our layers
        assert keras.Sequential([layers.Dense(1)]).jit_compile


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_model_uses_xla_only_on_request(name, mock_gpu):
    model = MODEL_FACTORIES[name]()
    assert not model.jit_compile  # the value that `predict` uses without `compile`
    model.compile("sgd", "mse")
    assert not model.jit_compile
    model.compile("sgd", "mse", jit_compile=True)
    assert model.jit_compile


def test_default_checks_token_ids_on_gpu(mock_gpu):
    with pytest.raises(tf.errors.InvalidArgumentError, match="`source` must hold ids from 0 to 4"):
        MODEL_FACTORIES["EncoderDecoder"]().predict_on_batch([np.array([[9]]), np.array([[2]])])


@pytest.mark.skipif(not KERAS_3, reason="Keras 2 has no `supports_jit`")
def test_assigned_supports_jit_overrides_request():
    model = MODEL_FACTORIES["FusedRNN"]()
    model.layers[0].supports_jit = False
    with pytest.warns(UserWarning, match="jit_compile=False"):
        model.compile("sgd", "mse", jit_compile=True)
    assert not model.jit_compile


def is_xla_compiled(layer):
    function = tf.function(layer, autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec([None, None, 1])).graph.as_graph_def()
    return any(each.attr["_XlaMustCompile"].b for each in graph.library.function)


def test_op_determinism_disables_xla():
    layer = ktc.IndRNN(2)
    assert is_xla_compiled(layer)
    tf.config.experimental.enable_op_determinism()
    try:
        assert not is_xla_compiled(layer)
    finally:
        disable_op_determinism()


def test_apple_gpu_disables_xla(mock_gpu, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "processor", lambda: "arm")
    assert not is_xla_compiled(ktc.DeepIndRNN(2, 1))
    with pytest.warns(UserWarning, match="`use_xla=True` is ignored"):
        assert not is_xla_compiled(ktc.IndRNN(2, use_xla=True))
