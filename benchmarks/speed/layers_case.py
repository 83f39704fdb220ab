"""One recurrent model with its batches, in this library and in the baselines."""

import csv
import math

import layers_keras
import numpy as np
import tensorflow as tf
from table import Row
from timing import time_interleaved

import keras_topiccells as ktc

keras = tf.keras
ACTION_SIZE, TOPIC_COUNT = 128, layers_keras.TOPIC_COUNT
WEIGHT_NAMES = {
    "Elman": "w_x w_h b",
    "LSTM": "w_x w_h b",
    "IndRNN": "w_x u b",
    "SC-LSTM": "w_x w_h w_dc w_wr w_hr",
    "MTA": "w_x w_h b w u v u_f",
    "DeepIndRNN": "w_x u b gamma beta w_x2 u2 b2 gamma2 beta2",
    "EncoderDecoder": "w_x w_h b w_x2 w_h2 b2 w_o b_o",
}


def create_layer(model, units, **options):
    options = {"return_sequences": True, "zero_output_for_mask": True, **options}
    return {
        "Elman": lambda: ktc.ElmanRNN(units, **options),
        "LSTM": lambda: ktc.FusedRNN(keras.layers.LSTMCell(units), **options),
        "IndRNN": lambda: ktc.IndRNN(units, **options),
        "SC-LSTM": lambda: ktc.SCLSTM(units, **options),
        "MTA": lambda: ktc.MTALSTM(units, **options),
        "DeepIndRNN": lambda: ktc.DeepIndRNN(units, 2),
        "EncoderDecoder": lambda: ktc.EncoderDecoder(
            keras.layers.LSTMCell(units), keras.layers.LSTMCell(units), target_size=units
        ),
    }[model]()


class Case:
    """Inputs, topics and attention are all as wide as the layer. Baselines copy our weights."""

    def __init__(self, model, batch, steps, units, **options):
        self.model, self.shape, self.units = model, (batch, steps, units), units
        self.name = f"{model} {batch} x {steps} x {units}"
        self.rng = np.random.default_rng(0)
        shape = (batch, TOPIC_COUNT, units) if model == "MTA" else (batch, ACTION_SIZE)
        self.condition = self.rng.random(shape, dtype="float32")
        self.layer = create_layer(model, units, **options)
        is_conditioned = model in ("SC-LSTM", "MTA")
        self.layer.build([self.shape, shape] if is_conditioned else self.shape)
        values = [weight.numpy() for weight in self.layer.trainable_weights]
        self.weights = dict(zip(WEIGHT_NAMES[model].split(), values, strict=True))

    def create_batches(self, order, data, count=1):
        """Return `(x, lengths)` pairs, "full" or with E2E's sentence lengths, scaled to `steps`.

        "shuffled" batches are padded to `steps`; "sorted" ones each hold one range of lengths.
        """
        batch, steps, units = self.shape
        x = self.rng.standard_normal(self.shape, dtype="float32")
        if order == "full":
            return [(x, None)] * count
        with open(data / "e2e" / "devset.csv", encoding="utf-8", newline="") as file:
            word_counts = [len(row["ref"].split()) for row in csv.DictReader(file)]
        sampled_counts = np.random.default_rng(1).choice(word_counts, (count, batch))
        lengths = np.ceil(sampled_counts * steps / sampled_counts.max(1, keepdims=True)).astype(int)
        if order == "sorted":
            lengths = np.sort(lengths, axis=None).reshape(count, batch)
        return [(x[:, : row.max()], row) for row in lengths]

    def convert_to_tensors(self, x, lengths):
        mask = () if lengths is None else (tf.sequence_mask(lengths),)
        return tf.constant(x), tf.constant(self.condition), *mask

    def count_operations(self, batches, backward, to_inputs=False):
        """Count the matrix multiplication FLOPs of the unpadded steps of one mean batch."""
        (batch, steps, _), n = self.shape, self.units
        valid_step_count = np.mean(
            [batch * steps if lengths is None else lengths.sum() for _, lengths in batches]
        )
        input_multiplications, other_multiplications = {  # multiplications in one step
            "Elman": (n * n, n * n),
            "LSTM": (4 * n * n, 4 * n * n),
            "IndRNN": (n * n, 0),
            "SC-LSTM": (n * (4 * n + ACTION_SIZE), n * (4 * n + 2 * ACTION_SIZE)),
            "MTA": (
                4 * n * n,
                n * (5 * n + 5 * TOPIC_COUNT) + batch * TOPIC_COUNT * 5 * n * n / valid_step_count,
            ),
            "DeepIndRNN": (n * n, n * n),
            "EncoderDecoder": (8 * n * n, 9 * n * n),
        }[self.model]
        passes = 3 if backward else 1
        return (
            2
            * valid_step_count
            * (
                input_multiplications * (passes - (backward and not to_inputs))
                + other_multiplications * passes
            )
        )

    def create_network(self):
        """Return our layers, and their function of inputs, condition and mask."""

        def run_network(x, condition, mask=None, training=None):
            inputs = {
                "SC-LSTM": [x, condition],
                "MTA": [x, condition, tf.fill(condition.shape[:1], 20)],
                "EncoderDecoder": [x, x],
            }.get(self.model, x)
            return self.layer(inputs, mask=mask, training=training)

        return [self.layer], run_network

    def create_keras_network(self):
        return layers_keras.create_network(self.model, self.weights)


def time_implementations(name, implementations, options, operations, note="", time_scales=None):
    """Warm up the implementations, check that their losses agree, and time them as a row.

    Args:
        implementations: functions that return their loss, ours first.
        time_scales: the factor for each time, for functions that repeat the work.
    """
    losses = {key: run_network() for key, run_network in implementations.items()}
    if not all(math.isclose(loss, losses["ours"], rel_tol=1e-2) for loss in losses.values()):
        raise SystemExit(f"The implementations of {name} disagree: {losses}")
    time_scales = time_scales or dict.fromkeys(implementations, 1)

    def time_selected(selected, rounds):
        return {
            key: seconds * time_scales[key]
            for key, seconds in time_interleaved(selected, rounds).items()
        }

    best = time_selected(implementations, 1)
    # A much slower implementation, such as Keras under XLA at times, needs no more rounds.
    contenders = {
        key: run_network
        for key, run_network in implementations.items()
        if best[key] < 3 * sorted(best.values())[1]
    }
    for key, seconds in time_selected(
        {**contenders, "ours": implementations["ours"]}, options.rounds - 1
    ).items():
        best[key] = min(best[key], seconds)
    return Row(name, best.pop("ours"), best, operations, note)
