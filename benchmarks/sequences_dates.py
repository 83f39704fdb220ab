"""Train both forms of the encoder-decoder to turn dates in mixed formats into ISO format.

    python benchmarks/sequences_dates.py --seconds 150 [--inputless]

No day in the test set occurs in training, in any format.
"""

import argparse
import datetime
import string

import numpy as np
import tensorflow as tf
from timed_training import train_with_time_limit

import keras_topiccells as ktc

keras = tf.keras
DATE_FORMATS = [
    "{0.day} {0:%B %Y}",
    "{0:%B} {0.day}, {0:%Y}",
    "{0:%a, %d %b %Y}",
    "{0:%A %B} {0.day} {0:%Y}",
    "{0:%d.%m.%Y}",
    "{0.month}/{0.day}/{0:%Y}",
    "{0:%Y%m%d}",
    "{0:%d-%b-%Y}",
]
TOKEN_IDS = {
    character: i
    for i, character in enumerate("_^$-" + string.digits + string.ascii_lowercase + " ,./")
}
TARGET_VOCABULARY_SIZE = TOKEN_IDS["9"] + 1


def encode_texts(texts):
    return keras.utils.pad_sequences(
        [[TOKEN_IDS[c] for c in t.lower()] for t in texts], padding="post"
    )


def create_examples(days, rng, end):
    formatted_dates = [DATE_FORMATS[rng.integers(len(DATE_FORMATS))].format(day) for day in days]
    return encode_texts(formatted_dates), encode_texts(day.isoformat() + end for day in days)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=150)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inputless", action="store_true", help="feed the decoder nothing")
    options = parser.parse_args()
    keras.utils.set_random_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    days = [datetime.date(1950, 1, 1) + datetime.timedelta(int(n)) for n in rng.permutation(36500)]
    end = "" if options.inputless else "$"
    test, (sources, targets) = (
        create_examples(days[:2000], rng, end),
        create_examples(days[2000:] * 3, rng, end),
    )

    def sample_batch():
        rows = rng.integers(len(sources), size=64)
        return sources[rows] if options.inputless else [sources[rows], targets[rows]], targets[rows]

    model = ktc.EncoderDecoder(
        keras.layers.LSTMCell(96),
        keras.layers.LSTMCell(96),
        source_words=len(TOKEN_IDS),
        target_words=TARGET_VOCABULARY_SIZE,
        steps=10 if options.inputless else None,
        embedding_size=32,
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01, global_clipnorm=1.0), loss)
    steps = train_with_time_limit(options.seconds, model, sample_batch)
    if options.inputless:
        predictions = np.argmax(model(test[0]), axis=2)
    else:
        predictions = model.make_decoder().greedy(model.encode(test[0]), max_length=11).ids[:, 0]
    print(f"exact matches: {np.all(predictions == test[1], axis=1).mean():.2%} after {steps} steps")
