"""Every kind of cell, with asymmetric weights, and random batches to run them on."""

import numpy as np
import tensorflow as tf

import keras_topiccells as ktc

keras = tf.keras
layers = keras.layers
WIDTH, UNITS, ACTION, TOPIC = 3, 4, 5, 2


class HalvingCell(layers.Layer):
    """A user-defined Keras cell whose output is not in its state."""

    state_size, output_size = [3], UNITS

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1], 3))
        self.readout = self.add_weight(name="readout", shape=(3, UNITS))
        self.built = True

    def call(self, x, state):
        h = tf.tanh(x @ self.kernel + state[0] / 2)
        return h @ self.readout, [h]


def create_sclstm(units=UNITS, **kwargs):
    return ktc.SCLSTMCell(units, ACTION, **kwargs)


def create_mta(cell, **kwargs):
    return ktc.MTAWrapper(cell, topic_size=TOPIC, max_topics=4, **kwargs)


def create_deep_action(**kw):
    cells = [create_sclstm(3, use_bias=True, feed_action=True, **kw), create_sclstm(**kw)]
    gate = ktc.ReadingGate(ACTION, bias=1.0, held=2, feed_action=True, **kw)
    return ktc.ActionWrapper(cells, gate, alpha=[0.3, 0.8])


KINDS = {
    "elman": lambda **kw: ktc.ElmanCell(UNITS, output_units=2, **kw),
    "indrnn": lambda **kw: ktc.IndRNNCell(UNITS, recurrent_min=0.1, recurrent_max=0.9, **kw),
    "sclstm": create_sclstm,
    "action": lambda **kw: ktc.ActionWrapper(create_sclstm(**kw)),
    "deep action": create_deep_action,
    "tat": lambda **kw: ktc.TopicAttentionWrapper(layers.LSTMCell(UNITS, **kw), topic_size=TOPIC),
    "mta": lambda **kw: create_mta(layers.LSTMCell(UNITS, **kw)),
    "mta gru": lambda **kw: create_mta(layers.GRUCell(UNITS, **kw)),
    "mta simple": lambda **kw: create_mta(layers.SimpleRNNCell(UNITS, **kw)),
    "mta indrnn": lambda **kw: create_mta(ktc.IndRNNCell(UNITS, **kw)),
    "mta stack": lambda **kw: create_mta([layers.LSTMCell(3, **kw), layers.LSTMCell(UNITS, **kw)]),
    "mta action": lambda **kw: create_mta(ktc.ActionWrapper(create_sclstm(**kw))),
    "mta unknown": lambda **kw: create_mta(HalvingCell(**kw)),
}


def randomize_weights(layer, seed=0):
    rng = np.random.default_rng(seed)
    for weight in layer.trainable_weights:
        weight.assign(rng.uniform(-0.8, 0.9, weight.shape))
    return layer


def build_cell(cell):
    cell.build((None, WIDTH))
    return randomize_weights(cell)


def create_cell(kind, **kwargs):
    return build_cell(KINDS[kind](**kwargs))


class Batch:
    """Inputs and conditions. Rows are padded right, left and within; the last is all padding."""

    def __init__(self, size=5, steps=6, seed=1, dtype="float32"):
        rng = np.random.default_rng(seed)
        self.x = tf.constant(rng.normal(size=(size, steps, WIDTH)), dtype)
        self.action = tf.constant(rng.uniform(size=(size, ACTION)), dtype)
        self.topics = tf.constant(rng.normal(size=(size, 3, TOPIC)), dtype)
        self.topic_mask = np.resize([[1, 1, 1], [0, 1, 1], [1, 0, 0]], (size, 3)) > 0
        self.length = rng.integers(steps + 2, 3 * steps + 3, size)
        mask = rng.random((size, steps)) < 0.6
        mask[0], mask[-1] = np.arange(steps) < steps - 2, False
        mask[1] = np.arange(steps) > 1
        self.mask = tf.constant(mask)

    def create_state(self, cell):
        if isinstance(cell, ktc.TopicAttentionWrapper):
            inner = (
                self.create_state(cell.cell) if getattr(cell.cell, "condition_hint", None) else None
            )
            return cell.initial_state(self.topics, self.topic_mask, self.length, inner)
        if hasattr(cell, "initial_state"):
            return cell.initial_state(self.action)
        sizes = tf.nest.flatten(cell.state_size)
        return [tf.zeros([self.x.shape[0], size], cell.compute_dtype) for size in sizes]


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = tf.nest.flatten(actual), tf.nest.flatten(expected)
    assert len(actual) == len(expected)
    for a, b in zip(actual, expected):
        a, b = (np.asarray(tf.convert_to_tensor(x), "float64") for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)


def create_keras_rnn(cell, **kwargs):
    return layers.RNN(cell, return_sequences=True, return_state=True, **kwargs)


def create_fused_rnn(cell, **kwargs):
    return ktc.FusedRNN(cell, return_sequences=True, return_state=True, **kwargs)
