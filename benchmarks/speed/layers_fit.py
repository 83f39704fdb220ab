"""One batch of each fused layer through `fit` and `predict`."""

import gc
import math
import time
from functools import partial, reduce

import layers_torch
import numpy as np
import tensorflow as tf
from layers_case import Case, keras, time_implementations

PADDED_ORDERS = ("shuffled", "sorted")
CASES = [
    *((model, (48, 40, 200), PADDED_ORDERS) for model in ("SC-LSTM", "MTA", "Elman", "LSTM")),
    ("IndRNN", (24, 900, 100), PADDED_ORDERS),
    ("DeepIndRNN", (24, 900, 100), ["full"]),
    ("EncoderDecoder", (48, 40, 200), ["full"]),
    ("SC-LSTM", (1, 40, 129), ["full"]),
    ("MTA", (1, 40, 129), ["full"]),
    ("IndRNN", (1, 900, 65), ["full"]),
]
_MIN_EPOCH_SECONDS = 0.3  # of an epoch, so that the startup cost of `fit` is negligible


class LossModel(keras.Model):
    """Returns each example's loss, the sum of its squared outputs."""

    def __init__(self, network, xla=False):
        super().__init__()
        self.parts, self.run_network = network
        self.built = True
        self.compile(keras.optimizers.SGD(0.0), lambda _, losses: losses, jit_compile=xla)

    def call(self, inputs, training=None):
        output = self.run_network(*inputs, training=training)
        return tf.reduce_sum(tf.square(output), list(range(1, output.shape.rank)))

    def create_epoch(self, tensors, training, repeats):
        """Return a function that iterates over the batches and returns the mean loss."""
        pairs = [(batch, tf.zeros(len(batch[0]))) for batch in tensors]
        data = reduce(tf.data.Dataset.concatenate, map(tf.data.Dataset.from_tensors, pairs))
        data = data.repeat(repeats)
        if training:
            return lambda: self.fit(data, shuffle=False, verbose=0).history["loss"][0]
        return lambda: np.mean(self.predict(data, verbose=0))


def compare_case(case, orders, networks, options, torch=True):
    """Yield the rows of one case. `networks` are by name; one that ends in XLA is compiled."""
    models = {name: LossModel(network, name.endswith("XLA")) for name, network in networks.items()}
    for training in (False, True):  # in this order, since training updates batch statistics
        for order in orders:
            batches = case.create_batches(order, options.data, count=3)
            tensors = [case.convert_to_tensors(*batch) for batch in batches]
            epoch_factories = {
                name: partial(model.create_epoch, tensors, training)
                for name, model in models.items()
            }
            if torch:
                epoch_factories.update(layers_torch.create_epoch_factories(case, batches, training))
            implementations, time_scales = {}, {}
            for name, create_epoch in epoch_factories.items():
                repeats = _calibrate_repeats(create_epoch)
                implementations[name], time_scales[name] = (
                    create_epoch(repeats),
                    1 / (repeats * len(batches)),
                )
            name = f"{case.name}, {order}, {'fit' if training else 'predict'}"
            yield time_implementations(
                name,
                implementations,
                options,
                case.count_operations(batches, training),
                time_scales=time_scales,
            )


def _calibrate_repeats(create_epoch):
    create_epoch(1)()  # compiles
    gc.collect()  # or collecting the compiler's garbage would be timed as part of an epoch
    repeats = 1
    while True:
        start = time.process_time()
        create_epoch(repeats)()
        if (elapsed := time.process_time() - start) > _MIN_EPOCH_SECONDS:
            return repeats
        repeats = math.ceil(1.5 * repeats * _MIN_EPOCH_SECONDS / elapsed)


def measure_rows(options):
    for model, size, orders in CASES:
        if options.only in f"{model} {' x '.join(map(str, size))}":
            case = Case(model, *size)
            networks = {
                "ours": case.create_network(),
                "Keras": case.create_keras_network(),
                "Keras XLA": case.create_keras_network(),
            }
            yield from compare_case(case, orders, networks, options)
