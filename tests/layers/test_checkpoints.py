"""`tf.train.Checkpoint`, which custom training loops use, stores every weight."""

import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests import zoo
from tests.zoo import layers


def build_layer(layer):
    layer.build((None, 6, zoo.WIDTH))
    return layer


def create_encoder_decoder():
    cells = [layers.GRUCell(2), layers.GRUCell(3)], [layers.LSTMCell(2), ktc.IndRNNCell(3)]
    model = ktc.EncoderDecoder(*cells, source_words=5, target_words=5)
    model([tf.ones([1, 2], tf.int32)] * 2)
    return model


LAYER_FACTORIES = {
    "deep": lambda: build_layer(ktc.DeepIndRNN(4, 1, "residual", return_sequences=True)),
    "stack": lambda: build_layer(ktc.FusedRNN([layers.LSTMCell(2), ktc.IndRNNCell(3)])),
    "wrapped stack": lambda: zoo.create_cell("deep action"),
    "attending stack": lambda: zoo.create_cell("mta stack"),
    "bundle": lambda: ktc.Bundle(one=zoo.create_cell("mta"), other=zoo.create_cell("elman")),
    "encoder-decoder": create_encoder_decoder,
}


@pytest.mark.parametrize("kind", LAYER_FACTORIES)
def test_checkpoint_restores_every_weight(kind, tmp_path):
    saved, restored = LAYER_FACTORIES[kind](), LAYER_FACTORIES[kind]()
    assert saved.weights
    for index, weight in enumerate(saved.weights):
        weight.assign(tf.fill(weight.shape, 0.2 + index / 100))
    path = tf.train.Checkpoint(owner=saved).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(owner=restored).read(path).assert_consumed()
    zoo.assert_close(restored.get_weights(), saved.get_weights())


def test_deferred_restoration_sets_weights_at_build(tmp_path):
    x, (saved, restored) = zoo.Batch().x, (ktc.DeepIndRNN(4, 2, use_xla=False) for _ in range(2))
    expected = saved(x)
    path = tf.train.Checkpoint(owner=saved).write(str(tmp_path / "checkpoint"))
    status = tf.train.Checkpoint(owner=restored).read(path)
    zoo.assert_close(restored(x), expected)
    status.assert_consumed()
