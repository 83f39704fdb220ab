"""Baselines: built-in Keras layers, and straightforward cells for them, with provided weights."""

import tensorflow as tf

keras = tf.keras
TOPIC_COUNT = 5
SEQUENCE_OPTIONS = {"return_sequences": True, "zero_output_for_mask": True}


class BaselineCell(keras.layers.Layer):
    def __init__(self, weights, state_size):
        super().__init__()
        self.state_size, self.output_size = state_size, state_size[0]
        for name, value in weights.items():
            setattr(self, name, self.add_weight(name=name, shape=value.shape))
            getattr(self, name).assign(value)
        self.built = True

    def get_initial_state(self, inputs=None, batch_size=None, dtype=None):
        return [tf.zeros([batch_size, size]) for size in self.state_size]


def apply_lstm_gates(z, c, extra=None):
    i, f, g, o = tf.split(z, 4, axis=1)
    c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
    if extra is not None:
        c += extra
    return tf.sigmoid(o) * tf.tanh(c), c


class SCLSTM(BaselineCell):
    def create_state(self, action):
        zeros = tf.zeros([action.shape[0], self.output_size])
        return [zeros, zeros, action]

    def call(self, x, state):
        h, c, d = state
        d *= tf.sigmoid(x @ self.w_wr + 0.5 * h @ self.w_hr)
        h, c = apply_lstm_gates(x @ self.w_x + h @ self.w_h, c, tf.tanh(d @ self.w_dc))
        return h, [h, c, d]


class MTA(BaselineCell):
    """Its topics are part of the state, as a cell that can be saved or beam-searched needs."""

    def create_state(self, topics):
        zeros = tf.zeros([topics.shape[0], self.output_size])
        flat = tf.reshape(topics, [topics.shape[0], -1])
        return [zeros, zeros, tf.ones(topics.shape[:2]), flat]

    def project_topics(self, flat, length=20.0):
        topics = tf.reshape(flat, [-1, self.state_size[2], self.output_size])
        mean = tf.broadcast_to(tf.reduce_mean(topics, 1, keepdims=True), tf.shape(topics))
        budget = length * tf.sigmoid(tf.tensordot(tf.concat([topics, mean], 2), self.u_f, 1))
        return topics, tf.tensordot(topics, self.u, 1), budget[:, :, 0]

    def get_projections(self, flat):
        return self.project_topics(flat)

    def call(self, x, state):
        h, c, coverage, *rest = state
        topics, keys, budget = self.get_projections(*rest)
        scores = tf.reduce_sum(tf.tanh(keys + (h @ self.w)[:, None]) * self.v[:, 0], 2)
        a = tf.nn.softmax(coverage * scores)
        x = tf.concat([x, tf.reduce_sum(a[:, :, None] * topics, 1)], 1)
        h, c = apply_lstm_gates(x @ self.w_x + h @ self.w_h + self.b, c)
        return h, [h, c, tf.nn.relu(coverage - a / budget), *rest]


class CachingMTA(MTA):
    """Its keys and budget are computed once, and kept on the object as in the research code."""

    def create_state(self, topics):
        *state, flat = super().create_state(topics)
        projections = self.project_topics(flat)
        self.get_projections = lambda: projections
        return state


class IndRNN(BaselineCell):
    def call(self, x, state):
        h = tf.nn.relu(x @ self.w_x + self.u * state[0] + self.b)
        return h, [h]


class Elman(BaselineCell):
    def call(self, x, state):
        h = tf.tanh(x @ self.w_x + state[0] @ self.w_h + self.b)
        return h, [h]


def create_baseline_cells(model, weights):
    """Return the straightforward cells for a model by name, the fastest first."""
    if model == "MTA":
        n = len(weights["w"])
        sizes = [n, n, TOPIC_COUNT]
        caching, plain = CachingMTA(weights, sizes), MTA(weights, [*sizes, TOPIC_COUNT * n])
        return {"keys cached on the cell": caching, "topics in the state": plain}
    if model == "SC-LSTM":
        actions, n = weights["w_dc"].shape
        return {"baseline": SCLSTM(weights, [n, n, actions])}
    return {"baseline": {"IndRNN": IndRNN, "Elman": Elman}[model](weights, [len(weights["b"])])}


def wrap_in_rnn(cell, create_state):
    """Return a Keras RNN layer around a cell, and its function of inputs, condition and mask."""
    rnn = keras.layers.RNN(cell, **SEQUENCE_OPTIONS)

    def run_network(x, condition, mask=None, training=None):
        return rnn(
            x, initial_state=create_state and create_state(condition), mask=mask, training=training
        )

    return [rnn], run_network


def create_network(model, weights):
    """Return the layers that a Keras user would choose for a model, and their function."""
    values = list(weights.values())
    n = len(values[0])

    def build_with_weights(layer, *weights):
        layer.build((None, None, n))
        layer.set_weights([*weights, *layer.get_weights()[len(weights) :]])
        return layer

    if model in ("Elman", "LSTM"):
        layer_class = keras.layers.SimpleRNN if model == "Elman" else keras.layers.LSTM
        rnn = build_with_weights(layer_class(n, **SEQUENCE_OPTIONS), *values)
        return [rnn], lambda x, _, mask=None, training=None: rnn(x, mask=mask, training=training)
    if model == "DeepIndRNN":
        layers = [keras.Input((None, n))]
        for part in (values[:5], values[5:]):
            layers.append(
                keras.layers.RNN(IndRNN(dict(zip(weights, part[:3])), [n]), **SEQUENCE_OPTIONS)
            )
            layers.append(
                build_with_weights(keras.layers.BatchNormalization(epsilon=1e-5), *part[3:])
            )
        stack = keras.Sequential(layers)
        return [stack], lambda x, _, training=None: stack(x, training=training)[:, -1]
    if model == "EncoderDecoder":
        encoder = build_with_weights(keras.layers.LSTM(n, return_state=True), *values[:3])
        decoder = build_with_weights(keras.layers.LSTM(n, **SEQUENCE_OPTIONS), *values[3:6])
        output = build_with_weights(keras.layers.Dense(n), *values[6:])

        def run_network(x, _, training=None):
            previous = tf.pad(x[:, :-1], [[0, 0], [1, 0], [0, 0]])
            return output(decoder(previous, initial_state=list(encoder(x)[1:])))

        return [encoder, decoder, output], run_network
    cell = next(iter(create_baseline_cells(model, weights).values()))
    return wrap_in_rnn(cell, getattr(cell, "create_state", None))
