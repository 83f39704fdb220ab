"""A training step of the fused layers, forward and backward, in `tf.function`."""

import layers_torch
import tensorflow as tf
from layers_case import Case, keras, time_implementations
from table import format_duration
from timing import time_interleaved

SHORT_SIZES = [(64, 30, 80), (64, 50, 256), (32, 100, 512)]
LONG_SIZES = [(50, 1000, 128), (32, 784, 128), (64, 100, 512)]
SIZES = {"SC-LSTM": SHORT_SIZES, "MTA": SHORT_SIZES, "IndRNN": LONG_SIZES}


def create_training_step(network, tensors, xla=False):
    """Return a function that computes all gradients and returns the loss."""
    layers, run_network = network

    @tf.function(jit_compile=xla, autograph=False)
    def compute_gradients(x, condition, *mask):
        with tf.GradientTape() as tape:
            tape.watch([x, condition])
            loss = tf.nn.l2_loss(run_network(x, condition, *mask, training=True)) * 2
        weights = [weight for layer in layers for weight in layer.trainable_weights]
        return loss, tape.gradient(loss, [x, condition, *weights])

    return lambda: float(compute_gradients(*tensors)[0])


def compare_case(case, order, options):
    batches = case.create_batches(order, options.data)
    tensors = case.convert_to_tensors(*batches[0])
    implementations = {
        "ours": create_training_step(case.create_network(), tensors),
        "Keras": create_training_step(case.create_keras_network(), tensors),
    }
    if case.shape[1] <= 1000:  # its time grows with the square of the length
        implementations["Keras XLA"] = create_training_step(
            case.create_keras_network(), tensors, xla=True
        )
    if case.model != "MTA" or case.shape[1] <= 1000:  # one such step takes minutes in PyTorch
        implementations["PyTorch"] = layers_torch.create_training_step(case, *batches[0])
    operations = case.count_operations(batches, backward=True, to_inputs=True)
    row = time_implementations(f"{case.name}, {order}", implementations, options, operations)

    extra_steps = {}
    if order != "full":
        row.note = f"{batches[0][1].mean() / case.shape[1]:.0%} unpadded"
    elif case.model != "IndRNN" and case.units >= 256:
        lstm = keras.layers.LSTM(case.units, return_sequences=True)
        lstm_network = [lstm], lambda x, _, training: lstm(x, training=training)
        extra_steps = {
            "Keras LSTM": create_training_step(lstm_network, tensors),
            "under XLA": create_training_step(lstm_network, tensors, xla=True),
        }
    elif case.shape[1] == 10_000:
        short = case.convert_to_tensors(batches[0][0][:, :1000], None)
        extra_steps = {"1,000 steps": create_training_step(case.create_network(), short)}
        extra_steps["whole step under XLA"] = create_training_step(
            case.create_network(), tensors, xla=True
        )
        extra_steps["1,000 steps under XLA"] = create_training_step(
            case.create_network(), short, xla=True
        )
    if extra_steps:
        for warm_up in extra_steps.values():
            warm_up()
        times = time_interleaved(extra_steps, options.rounds)
        row.note = ", ".join(
            f"{name} {format_duration(seconds)}" for name, seconds in times.items()
        )
    return row


def measure_rows(options):
    cases = [
        (model, size, order)
        for model, sizes in SIZES.items()
        for size in sizes
        for order in ("full", "shuffled")
    ]
    cases += [(model, (12, 10_000, 50), "full") for model in SIZES]
    for model, size, order in cases:
        if options.only in f"{model} {' x '.join(map(str, size))}, {order}":
            yield compare_case(Case(model, *size), order, options)
