"""These tests fail if Keras or TensorFlow changes a private API in `backend.layer_hooks`."""

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.backend import distribution, layer_hooks
from keras_topiccells.backend.compat import KERAS_3
from keras_topiccells.layers import encoder_decoder
from tests.zoo import assert_close, layers


def test_trackable_hook_exists():
    assert layer_hooks.HAS_TRACKABLE_HOOK


@pytest.mark.parametrize("has_hook", [True, False])
def test_saved_model_stores_state_and_checkpoint_only_in_fallback(has_hook, monkeypatch, tmp_path):
    if not has_hook:
        monkeypatch.setattr(layer_hooks, "HAS_TRACKABLE_HOOK", False)
        monkeypatch.delattr(layer_hooks.HookedLayer, "_trackable_children")
    module, x = tf.Module(), tf.ones([7, 2, 3])
    module.layer = ktc.ElmanRNN(4, stateful=True)
    module.layer(x)
    assert len(module.layer.weights) == 3

    path = tf.train.Checkpoint(module=module).write(str(tmp_path / "checkpoint"))
    assert ([7, 4] in [shape for _, shape in tf.train.list_variables(path)]) != has_hook
    module.serve = tf.function(lambda x: module.layer(x), [tf.TensorSpec(x.shape)])
    tf.saved_model.save(module, str(tmp_path / "model"))
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    assert_close(loaded.serve(x), module.layer(x))


@pytest.mark.skipif(not KERAS_3, reason="Keras 2 keeps the losses of each replica separately")
def test_losses_are_filtered_by_replica(monkeypatch):
    layer = ktc.FusedRNN(layers.LSTMCell(2))
    monkeypatch.setattr(distribution, "filter_replica_tensors", lambda losses: [tf.constant(5.0)])
    assert_close(layer.losses, [5.0])


def test_get_implicit_mask_reads_keras_mask():
    x = tf.constant([[[1.0], [0.0]]])
    assert layer_hooks.get_implicit_mask(x) is None
    np.testing.assert_array_equal(layer_hooks.get_implicit_mask(layers.Masking()(x)), [[1, 0]])


@pytest.mark.skipif(not KERAS_3, reason="Keras 2 treats `mask=None` as an explicit mask")
def test_encode_falls_back_to_mask_propagation(monkeypatch):
    monkeypatch.setattr(encoder_decoder, "get_implicit_mask", lambda tensor: None)
    model = ktc.EncoderDecoder(ktc.ElmanCell(2), ktc.ElmanCell(2), target_size=1)
    x = tf.constant([[[1.0], [0.0]]])
    assert_close(model.encode(layers.Masking()(x)), model.encode(x[:, :1]))
