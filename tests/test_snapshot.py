"""Eager calls retrace after an attribute has changed, and only then."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.backend.snapshot import Snapshot
from keras_topiccells.functional import attention
from tests import zoo
from tests.zoo import assert_close, keras, layers

TEMPERATURE = 1.0


class ScaledCell(layers.Layer):
    state_size = output_size = 3
    offset = 0.0

    def __init__(self):
        super().__init__()
        self.scale, self.call_count = 1.0, 0

    def call(self, inputs, states):
        self.call_count += 1
        output = tf.tanh(self.scale * inputs + states[0] + self.offset)
        return output, [output]


MUTATIONS = {
    "tensor": lambda cell: setattr(cell, "tensor", tf.ones([2])),
    "array element": lambda cell: cell.array.fill(1),
    "list element": lambda cell: cell.items.__setitem__(0, 2),
    "dict entry": lambda cell: cell.table.update({"key": 2}),
    "plain object": lambda cell: setattr(cell.options, "rate", 2),
    "class attribute": lambda cell: setattr(type(cell), "offset", 2),
    "shadowed class attribute": lambda cell: setattr(cell, "offset", 2),
    "layer in a model": lambda cell: setattr(cell.model.layers[0], "activation", tf.tanh),
    "trainable": lambda cell: setattr(cell, "trainable", False),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_snapshot_detects_mutation(name):
    cell = type("Subclass", (ScaledCell,), {"__module__": __name__})()
    cell.tensor, cell.array, cell.items, cell.table = tf.zeros([2]), np.zeros(2), [1], {"key": 1}
    cell.options, cell.model = SimpleNamespace(rate=1), keras.Sequential([layers.Dense(2)])
    snapshot = Snapshot([cell])
    assert snapshot.is_current([cell])
    MUTATIONS[name](cell)
    assert not snapshot.is_current([cell])


def test_snapshot_follows_only_values_that_function_reads(monkeypatch):
    options = SimpleNamespace(rate=1.0, step_count=0)
    roots = [lambda x: x * options.rate / TEMPERATURE]
    snapshot = Snapshot(roots)
    options.step_count += 1
    assert snapshot.is_current(roots)
    options.rate = 2.0
    assert not snapshot.is_current(roots)
    snapshot = Snapshot(roots)
    monkeypatch.setitem(globals(), "TEMPERATURE", 2.0)
    assert not snapshot.is_current(roots)
    assert not copy.deepcopy(Snapshot(roots)).is_current(roots)


@pytest.mark.parametrize("kind", ["action", "mta gru", "mta stack"])
def test_snapshot_ignores_calls_weights_and_checkpoints(kind, tmp_path):
    cell, batch = zoo.create_cell(kind, dropout=0.5), zoo.Batch()
    snapshot = Snapshot([cell])
    zoo.create_keras_rnn(cell)(batch.x, initial_state=batch.create_state(cell), training=True)
    tf.train.Checkpoint(cell=zoo.randomize_weights(cell, seed=1)).write(str(tmp_path / "cell"))
    assert snapshot.is_current([cell])


def test_snapshot_ignores_globals_of_package_functions(monkeypatch):
    roots = [attention.create_topic_attention]
    snapshot = Snapshot(roots)
    monkeypatch.setattr(attention, "MIN_BUDGET", 0.5)
    assert snapshot.is_current(roots)


def test_layer_retraces_only_after_change():
    cell, x = ScaledCell(), zoo.Batch().x
    layer = zoo.create_fused_rnn(cell)
    layer(x)
    call_count, cell.scale = cell.call_count, float("1")
    layer(x[:2, :3])
    assert cell.call_count == call_count
    cell.scale = 3.0
    assert_close(layer(x), zoo.create_keras_rnn(cell)(x))


def test_named_layer_uses_changed_activation():
    layer, x = ktc.ElmanRNN(2), zoo.Batch().x
    layer(x)
    layer.cell.activation = tf.sin
    assert_close(layer(x), layers.RNN(layer.cell)(x))


def test_decoder_retraces_only_after_change():
    cell, embedding, dense = ScaledCell(), layers.Embedding(5, 3), layers.Dense(4)
    decoder, state = ktc.Decoder(cell, embedding, lambda h: dense(h)), [tf.ones([2, 3])]
    decoder.greedy(state, 1)
    call_count = cell.call_count
    decoder.greedy([tf.ones([1, 3])], 2)
    assert cell.call_count == call_count
    cell.scale, dense = 30.0, layers.Dense(5)  # the vocabulary size changes too
    scores = decoder.greedy(state, 1).scores
    output, _ = cell(embedding(tf.ones([2], tf.int32)), state)
    assert_close(scores[:, 0], np.max(tf.nn.log_softmax(dense(output)), axis=1))
