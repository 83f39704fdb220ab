"""Keras models for the decoding tests."""

import numpy as np
import tensorflow as tf

import keras_topiccells as ktc
from tests.decoding.scripted import SHAPE, START, VOCABULARY_SIZE

layers = tf.keras.layers
CELL_VOCABULARY_SIZE = 23


def draw_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


class Model:
    def __init__(self, cell, dtype=None, vocabulary_size=CELL_VOCABULARY_SIZE):
        self.cell = cell
        self.embedding = layers.Embedding(vocabulary_size, 4, mask_zero=True, dtype=dtype)
        self.output_layer = layers.Dense(vocabulary_size, dtype=dtype)
        self.decoder = ktc.Decoder(cell, self.embedding, self.output_layer)

    def randomize_weights(self, state, seed=0):
        self.run_steps(state, [START])
        random = np.random.default_rng(seed)
        for weight in [*self.cell.weights, *self.embedding.weights, *self.output_layer.weights]:
            if "float" in str(weight.dtype):
                weight.assign(random.normal(size=weight.shape).astype(np.float32))
        return self

    def run_steps(self, state, sequence):
        """Call the layers on the first input. Return each token's score, and the states."""
        state = tf.nest.map_structure(lambda x: tf.cast(x[:1], self.cell.compute_dtype), state)
        scores, states = [], []
        for last, token in zip([START, *sequence], sequence):
            output, state = self.cell(tf.identity(self.embedding(tf.constant([last]))), state)
            logits = np.asarray(self.output_layer(output)[0], np.float64)
            scores.append(logits[token] - np.log(np.exp(logits).sum()))
            states.append(state)
        return scores, states


def slice_row(state, row):
    return tf.nest.map_structure(lambda part: part[row : row + 1], state)


class ScriptedCell(layers.Layer):
    """`run_scripted_step` as a cell."""

    state_size = [1, 1, int(np.prod(SHAPE))]
    output_size = VOCABULARY_SIZE

    def call(self, inputs, states):
        time, previous, table = states
        indices = tf.cast(tf.concat([time, previous, inputs], 1), tf.int32)
        logits = tf.gather_nd(tf.reshape(table, [-1, *SHAPE]), indices, batch_dims=1)
        return logits, [time + 1, inputs, table]


def create_scripted_decoder():
    return ktc.Decoder(ScriptedCell(), lambda ids: tf.cast(ids[:, None], tf.float32), tf.identity)
