"""Training runs that must give the same results under any strategy. Each returns plain values."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.backend import distribution
from keras_topiccells.backend.compat import KERAS_3
from keras_topiccells.cells.dropout import create_dropout_mask
from keras_topiccells.layers import deep_indrnn
from tests.training.toy import create_bigram_model

keras = tf.keras
FULL = bool(os.environ.get("TOPICCELLS_FULL_TESTS"))  # every model everywhere takes minutes
# Otherwise the two generations of Keras share the four pairings out between them.
ONE, OTHER = ("acts", "topics") if KERAS_3 else ("topics", "acts")
GENERATORS = {"mirrored": [OTHER] * FULL + [ONE], "worker": [ONE] * FULL + [OTHER]}
BATCH, STEPS, WIDTH = 6, 5, 3


def create_signal_sender(number):
    return lambda _: os.kill(os.getpid(), number)


def get_error_message(function):
    try:
        function()
    except (ValueError, OSError) as error:
        return str(error)
    return "no error"


def train_demo_generator(name, **options):
    """Train on 17 rows in batches of 8, so that the last leaves a replica empty."""
    lines = (Path(ktc.__file__).parent / "demo" / f"{name}.jsonl").read_text().splitlines()
    rows = list(map(json.loads, lines[:17]))
    kind = {"acts": ktc.ActGenerator, "topics": ktc.TopicGenerator}[name]
    # Dropout runs, but drops nothing.
    sizes = {"units": 6, "embedding_size": 6, "dropout": 1e-12, "batch_size": 8, "epochs": 2}
    with ExitStack() as stack:

        def forbid_other_random_numbers(logs):  # which a backup cannot restore
            for module, name in ((tf.random, "uniform"), (tf.nn, "dropout")):
                stack.enter_context(mock.patch.object(module, name, side_effect=AssertionError))

        guard = keras.callbacks.LambdaCallback(on_train_begin=forbid_other_random_numbers)
        return kind.train(rows, validation_split=0, callbacks=[guard], **sizes, **options)


def _create_model(x, action, topics, y):
    """Keras 3.13 refuses a model that leaves an input unused."""
    return keras.Model([x, action, topics], y + 0 * (action[:, :1] + topics[:, 0, :1]))


def create_layer_model():
    """Layers in a row. The penalty comes before a normalization, where the replicas take turns."""
    x, action, topics = keras.Input((None, WIDTH)), keras.Input((2,)), keras.Input((2, WIDTH))
    options = {"return_sequences": True, "use_xla": None if FULL else False}
    y = ktc.SCLSTM(4, penalty=0.5, **options)([keras.layers.Masking()(x), action])
    y = ktc.DeepIndRNN(4, 1, length=STEPS, magnitude=1.01, **options)(y)
    if FULL:
        y = ktc.MTALSTM(3, penalty=0.5, **options)([y, topics])
        y = ktc.ElmanRNN(3, bptt_steps=2, **options)(y)
        y = ktc.EncoderDecoder(ktc.IndRNNCell(2), ktc.ElmanCell(2), target_size=4, steps=2)(y)
    model = _create_model(x, action, topics, keras.layers.GlobalAveragePooling1D()(y))
    (stack,) = [layer for layer in model.layers if isinstance(layer, ktc.DeepIndRNN)]
    cell = stack.recurrent_layers[0].cell
    cell.recurrent_kernel.assign(np.float32([1, -1, 1, -1]) * cell.recurrent_max)  # at the bound
    return model, cell


def create_layer_dataset(sizes):
    """Batches of these sizes, with padding."""
    rng, rows = np.random.default_rng(0), sum(sizes)
    x = rng.normal(size=(rows, STEPS, WIDTH))
    x *= np.arange(STEPS)[:, None] < rng.integers(2, STEPS + 1, (rows, 1, 1))
    inputs = x, rng.random((rows, 2)), rng.normal(size=(rows, 2, WIDTH))
    data = tf.nest.map_structure(np.float32, (inputs, rng.normal(size=(rows, 4))))
    whole = tf.data.Dataset.from_tensor_slices(data)
    parts = [whole.skip(sum(sizes[:i])).take(size).batch(size) for i, size in enumerate(sizes)]
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    dataset = parts[0]
    for part in parts[1:]:
        dataset = dataset.concatenate(part)
    return dataset.with_options(options)


def train_layers_in_loop(strategy):
    """The loop of docs/scaling.md, on an even batch, an uneven one and one of a single row."""
    keras.utils.set_random_seed(0)
    with strategy.scope():
        (model, cell), optimizer = create_layer_model(), keras.optimizers.SGD(0.2)
        optimizer.build(model.trainable_weights)

    def run_step(x, y):
        with tf.GradientTape() as tape:
            errors = tf.reduce_sum((model(list(x), training=True) - y) ** 2, axis=1)
            loss = tf.nn.compute_average_loss(errors, global_batch_size=BATCH)
            loss += tf.nn.scale_regularization_loss(sum(model.losses))
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    def run_on_replicas(batch):
        return strategy.reduce("SUM", strategy.run(run_step, batch), axis=None)

    batches = strategy.experimental_distribute_dataset(create_layer_dataset([BATCH, 5, 1]))
    run = tf.function(run_on_replicas, [batches.element_spec], autograph=False)
    losses = [float(run(batch)) for batch in batches]
    u = cell.recurrent_kernel.numpy()
    return {"losses": losses, "weights": model.get_weights(), "u": np.abs(u) / cell.recurrent_max}


def train_layers_with_fit(strategy):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        x, action, topics = keras.Input((STEPS, WIDTH)), keras.Input((2,)), keras.Input((2, WIDTH))
        y = ktc.SequenceNormalization()(keras.layers.Dense(WIDTH)(x))
        y = ktc.SCLSTM(4, penalty=0.5)([y, action]) if FULL else keras.layers.Dense(4)(y[:, 0])
        model = _create_model(x, action, topics, y)
        model.compile(keras.optimizers.SGD(0.2), "mse")
    logs = model.fit(create_layer_dataset([BATCH, BATCH]), shuffle=False, verbose=0).history
    return {"losses": list(logs.values()), "weights": model.get_weights()}


def gather_from_replicas(strategy, function):
    """The results of all replicas, of all workers, stacked."""
    run = tf.function(lambda: strategy.run(lambda: function()[None]), autograph=False)
    return strategy.gather(run(), 0).numpy()


def draw_dropout_masks(strategy):
    """What each replica drops in a cell, in a deep stack and in a generator."""
    keras.utils.set_random_seed(0)
    with strategy.scope():
        network = create_bigram_model(4, 0.5)
        block = deep_indrnn._Block([keras.layers.SpatialDropout1D(0.5)], None, name="block")

    def draw_masks():
        of_cell = create_dropout_mask([2, 64], 0.5, tf.float32, seed=1)
        of_stack = block(tf.ones([2, 3, 64]), training=True)[:, 0]
        return tf.stack([of_cell, of_stack, network.apply_dropout(tf.ones([2, 64]))])

    return gather_from_replicas(strategy, draw_masks)


def normalize_unequal_lengths(strategy):
    """The first replica has the steps 1 and 3, and the second 3, 5 and 9; each gives its last.

    Then come the moving mean, and what inference makes of the steps 1, 3 and 9.
    """
    with strategy.scope():
        layer = ktc.SequenceNormalization(causal=True, epsilon=0)
        layer.build((None, None, 1))

    def normalize_last_step():
        x = tf.gather(tf.constant([[1.0, 3, 0], [3, 5, 9]]), distribution.get_replica_index())
        return layer(x[None, : 2 + distribution.get_replica_index(), None], training=True)[0, -1, 0]

    last_outputs = gather_from_replicas(strategy, normalize_last_step)
    inferred = layer(tf.constant([[[1.0], [3], [9]]]))[0, :, 0].numpy().tolist()
    return [*last_outputs, float(layer.moving_mean.numpy()[0]), *inferred]
