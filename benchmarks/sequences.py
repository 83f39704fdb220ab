"""Train on long sequences beside Keras's LSTM, each for the same time.

    python benchmarks/sequences.py adding --length 100 --seconds 60 --seed 0
    python benchmarks/sequences.py mnist --folder DATA/mnist --seconds 2700 [--permute]

The learning rate decays with elapsed time, so that each model finishes its schedule.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import tensorflow as tf
from timed_training import train_with_time_limit

import keras_topiccells as ktc

keras = tf.keras
LSTM_UNITS, BATCH_SIZE = 128, 32


def create_adding_task(options, rng):
    """The target is the sum of two marked values, one in each half. Guessing gives MSE 1/6."""

    def create_examples(count):
        x = np.zeros((count, options.length, 2), "float32")
        x[:, :, 0] = rng.random(x.shape[:2])
        half = options.length // 2
        for low, high in ((0, half), (half, options.length)):
            x[np.arange(count), rng.integers(low, high, count), 1] = 1
        return x, x.prod(2).sum(1, keepdims=True)

    test = create_examples(1024)

    def format_score(model):
        return f"MSE {model.evaluate(*test, batch_size=BATCH_SIZE, verbose=0):.4f}"

    return lambda: create_examples(BATCH_SIZE), 1, "mse", format_score


def create_mnist_task(options, rng):
    """The input is a digit image, one pixel per step."""
    order = np.random.default_rng(0).permutation(784) if options.permute else np.arange(784)

    def read_idx_file(name, header_size):
        return np.frombuffer(
            gzip.decompress((options.data_directory / name).read_bytes()), "uint8"
        )[header_size:]

    def read_split(name):
        pixels = read_idx_file(f"{name}-images-idx3-ubyte.gz", 16).reshape(-1, 784)[:, order, None]
        return pixels / np.float32(255), read_idx_file(f"{name}-labels-idx1-ubyte.gz", 8)

    (x, y), test = read_split("train"), read_split("t10k")
    if options.validate:
        (x, y), test = (x[2000:], y[2000:]), (x[:2000], y[:2000])

    def sample_batch():
        rows = rng.integers(len(x), size=BATCH_SIZE)
        return x[rows], y[rows]

    def format_score(model):
        return (
            f"accuracy {np.mean(model.predict(test[0], 100, verbose=0).argmax(1) == test[1]):.2%}"
        )

    return (
        sample_batch,
        10,
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        format_score,
    )


if __name__ == "__main__":
    tasks = {"adding": create_adding_task, "mnist": create_mnist_task}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=["indrnn", "lstm"])
    parser.add_argument("--units", type=int, default=128, help="of DeepIndRNN")
    parser.add_argument("--depth", type=int, default=2, help="of DeepIndRNN")
    parser.add_argument("--start", default="spread", help="DeepIndRNN's `initialization`")
    parser.add_argument("--xla", action="store_true", help="compile the whole training step")
    parser.add_argument("--rate", dest="learning_rate", type=float, default=2e-3)
    parser.add_argument("--length", type=int, default=100)
    parser.add_argument(
        "--folder", dest="data_directory", type=Path, help="contains MNIST's gzipped IDX files"
    )
    parser.add_argument("--permute", action="store_true")
    parser.add_argument("--validate", action="store_true", help="score held-out training digits")
    options = parser.parse_args()
    for name in options.models:
        keras.utils.set_random_seed(options.seed)
        rng = np.random.default_rng(options.seed)
        sample_batch, output_size, loss, format_score = tasks[options.task](options, rng)
        inputs, rnn = keras.Input(sample_batch()[0].shape[1:]), keras.layers.LSTM(LSTM_UNITS)
        if name == "indrnn":
            size = options.units, options.depth
            rnn = ktc.DeepIndRNN(*size, length=inputs.shape[1], initialization=options.start)
        model = keras.Model(inputs, keras.layers.Dense(output_size)(rnn(inputs)))
        optimizer = keras.optimizers.Adam(options.learning_rate, global_clipnorm=1.0)
        model.compile(optimizer, loss, jit_compile=options.xla)
        steps = train_with_time_limit(options.seconds, model, sample_batch)
        print(f"{name}: {format_score(model)} after {steps} steps", flush=True)
