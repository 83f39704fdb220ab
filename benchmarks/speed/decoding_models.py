"""Two small trained models for the decoding benchmark, and held-out inputs for them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.decoding import Item
from keras_topiccells.decoding.constraints.planning import pad_rows
from keras_topiccells.text.acts import get_special_value, parse_act
from keras_topiccells.text.tokens import END, PAD, START, UNKNOWN, Vocabulary

layers = tf.keras.layers


@dataclass
class TrainedModel:
    """A model, with the state and the requirements of each held-out input."""

    cell: object
    embedding: object
    output_layer: object
    state: list
    requirements: list


def load_restaurant_model(data_directory: Path, cache_directory: Path) -> TrainedModel:
    """An 80-unit SC-LSTM on RNNLG restaurant. Each slot must occur as often as in the act."""

    def read_split(split):
        lines = (data_directory / "rnnlg" / "restaurant" / f"{split}.json").read_text().splitlines()
        rows = json.loads("".join(line for line in lines if not line.startswith("#")))
        return [_delexicalize_text(parse_act(act), text) for act, text, _ in rows]

    train, valid = read_split("train"), read_split("valid")
    vocabulary = Vocabulary.from_corpus(text for _, _, text in train)
    features = sorted({feature for row_features, _, _ in train for feature in row_features})
    placeholders = [token for token in vocabulary.tokens if token.startswith("SLOT_")]

    def encode_actions(rows):
        return np.array(
            [[name in row_features for name in features] for row_features, _, _ in rows], np.float32
        )

    def create_constraints(slots):
        required = [
            Item([vocabulary[slot]], *[slots.count(slot)] * 2) for slot in sorted(set(slots))
        ]
        return [*required, Item(vocabulary.encode(set(placeholders) - set(slots)), 0, 0)]

    cell = ktc.ActionWrapper(ktc.SCLSTMCell(80, len(features), use_bias=True, feed_action=True))
    parts = cell, layers.Embedding(len(vocabulary), 80), layers.Dense(len(vocabulary))
    texts = [vocabulary.encode(text) for _, _, text in train]
    _train_or_load_weights(
        parts,
        [],
        cell.initial_state,
        encode_actions(train),
        texts,
        600,
        cache_directory / "restaurant.npz",
    )
    return TrainedModel(
        *parts,
        cell.initial_state(encode_actions(valid)),
        [create_constraints(row[1]) for row in valid],
    )


def _delexicalize_text(act, text):
    """Return an act's features, its placeholders, and its delexicalized text."""
    features, slots = [act.type], []
    for name, value in act.slots:
        if get_special_value(value):
            features.append(f"{name}={get_special_value(value)}")
        else:
            slots.append(f"SLOT_{name}")
            features.append(f"{name}#{slots.count(slots[-1])}")
            text = re.sub(rf"\b{re.escape(value)}\b", slots[-1], text, count=1)
    return features, slots, text.split()


def load_commongen_model(data_directory: Path, cache_directory: Path) -> TrainedModel:
    """A 256-unit `LSTMCell` with 10,000 words, initialized from the sum of the concept vectors."""

    def read_tokens(name):
        lines = (data_directory / "commongen" / f"{name}.txt").read_text().lower().splitlines()
        return [re.findall(r"\w+", line) for line in lines]

    texts = read_tokens("train.tgt")
    vocabulary = Vocabulary.from_corpus(texts, max_size=10_000)
    embedding, bridge = layers.Embedding(len(vocabulary), 128), layers.Dense(512)
    parts = layers.LSTMCell(256), embedding, layers.Dense(len(vocabulary))

    def create_state(concepts):
        vectors = embedding(concepts) * tf.cast(concepts != PAD, tf.float32)[:, :, None]
        return tf.split(bridge(tf.reduce_sum(vectors, 1)), 2, axis=1)

    def create_constraints(concepts):
        suffixes = ("", "s", "es", "d", "ed", "ing")
        forms = [
            {*vocabulary.encode(word + suffix for suffix in suffixes)} - {UNKNOWN}
            for word in concepts
        ]
        return [Item(token_ids) for token_ids in forms if token_ids]

    train = pad_rows(
        [vocabulary.encode(concepts) for concepts in read_tokens("train.src")], PAD, extra_columns=1
    )
    texts = [vocabulary.encode(text) for text in texts]
    _train_or_load_weights(
        parts, [bridge], create_state, train, texts, 500, cache_directory / "commongen.npz"
    )
    valid = list(dict.fromkeys(map(tuple, read_tokens("dev.src"))))
    state = create_state(
        pad_rows([vocabulary.encode(concepts) for concepts in valid], PAD, extra_columns=1)
    )
    return TrainedModel(*parts, state, [create_constraints(concepts) for concepts in valid])


def _train_or_load_weights(parts, extra_layers, create_state, conditions, texts, steps, path):
    """Train for `steps` batches of 64, or load the weights of an earlier run."""
    cell, embedding, output_layer = parts
    rnn = ktc.FusedRNN(cell, return_sequences=True, use_xla=False)

    def compute_loss(conditions, ids):
        mask = ids[:, 1:] != PAD
        outputs = rnn(embedding(ids[:, :-1]), initial_state=create_state(conditions), mask=mask)
        logits = output_layer(outputs[mask])
        return tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:][mask], logits)
        )

    def create_batch(rows):
        return conditions[rows], pad_rows([[START, *texts[i], END] for i in rows], PAD)

    compute_loss(*create_batch([0, 1]))
    weights = [weight for layer in (*parts, *extra_layers) for weight in layer.trainable_weights]
    if not path.exists():
        optimizer = tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.CosineDecay(0.01, steps))

        @tf.function(reduce_retracing=True)
        def run_training_step(conditions, ids):
            with tf.GradientTape() as tape:
                value = compute_loss(conditions, ids)
            optimizer.apply_gradients(zip(tape.gradient(value, weights), weights))

        rng = np.random.default_rng(0)
        for _ in range(steps):
            run_training_step(*create_batch(rng.integers(len(texts), size=64)))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, *(weight.numpy() for weight in weights))
    for weight, value in zip(weights, np.load(path).values()):
        weight.assign(value)
