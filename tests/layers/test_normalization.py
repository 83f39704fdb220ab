from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_topiccells as ktc
from keras_topiccells.backend.compat import KERAS_3
from tests.references import read_weight
from tests.zoo import Batch, assert_close, keras

SAVED_DIRECTORY = Path(__file__).parent / "saved"


def create_random_walks(steps, rows=16, seed=0):
    """Return sequences whose mean and variance grow with time, like an integrator's state."""
    rng = np.random.default_rng(seed)
    return np.cumsum(1 + rng.normal(size=(rows, steps, 2)), axis=1).astype("float32")


def train_causal_layer(x, mask=None):
    layer = ktc.SequenceNormalization(causal=True)
    return layer, read_weight(layer(x, mask=mask, training=True))


def test_moving_statistics_are_usable_after_one_batch():
    layer, x = ktc.SequenceNormalization(), 1000 + Batch().x
    assert_close(layer(x, training=True), layer(x), 1e-3)
    assert_close(layer.moving_variance, read_weight(x).var((0, 1)), 1e-3)


def test_causal_inference_matches_training_at_every_timestep():
    x = create_random_walks(3000)
    layer, expected = train_causal_layer(x)
    assert_close(layer(x)[:, :12], expected[:, :12])
    assert np.abs(layer(x) - expected).max() < 0.3  # later timesteps share the table's rows


def test_untrained_timesteps_use_last_trained_statistics():
    x = create_random_walks(200)
    layer, _ = train_causal_layer(x[:, :12])
    seen = x[:, :12]
    assert_close(layer(x)[:, 12:], (x[:, 12:] - seen.mean((0, 1))) / seen.std((0, 1)))


def test_short_batches_keep_later_rows_until_stale():
    x = create_random_walks(12)
    layer, expected = train_causal_layer(x)
    train_on_short_batch = tf.function(lambda: layer(x[:, :4], training=True))
    for _ in range(20):
        train_on_short_batch()
    assert_close(layer(x), expected)
    for _ in range(30):
        train_on_short_batch()
    assert_close(layer(x)[:, 4:], (x[:, 4:] - x[:, :4].mean((0, 1))) / x[:, :4].std((0, 1)))


def test_left_padded_rows_record_statistics_by_valid_timestep():
    x, starts = create_random_walks(8, rows=3), [0, 2, 5]
    mask = np.arange(8) >= np.c_[starts]
    layer, _ = train_causal_layer(x, mask)
    prefixes = [x[:, : t + 1][mask[:, : t + 1]] for t in range(8)]
    for step in (1, 2):
        training_prefixes = [prefixes[start + step] for start in starts]
        mean, variance = (
            np.mean([f(each, axis=0) for each in training_prefixes], 0) for f in (np.mean, np.var)
        )
        assert_close(layer(x)[:, step], (x[:, step] - mean) / np.sqrt(variance + 1e-5), 1e-4)


def test_stateful_training_records_chunks_at_their_timesteps():
    x, layer = create_random_walks(12), ktc.SequenceNormalization(causal=True, stateful=True)
    outputs = []
    for training in (True, True, False):
        outputs.append([layer(x[:, t : t + 4], training=training) for t in (0, 4, 8)])
        layer.reset_state()
    assert_close(outputs[2], outputs[1], 1e-4)


@pytest.mark.parametrize("dtype, scale, epsilon", [("float16", 1, 1e-3), ("float32", 1e-5, 1e-14)])
def test_inference_matches_training_in_float16_and_at_small_scale(dtype, scale, epsilon):
    x = (scale * create_random_walks(6)).astype(dtype)
    x[:, 0] = 0
    layer = ktc.SequenceNormalization(causal=True, epsilon=epsilon, dtype=dtype)
    assert_close(layer(x, training=True), layer(x), 2e-2)


@settings(max_examples=15)
@given(st.lists(st.booleans(), min_size=1, max_size=12).filter(any))
def test_padding_is_not_counted_as_timesteps(valid):
    x, mask = create_random_walks(len(valid)), np.tile(valid, (16, 1))
    layer, expected = train_causal_layer(x, mask)
    assert_close(layer(x[:, valid]), expected[:, valid])
    assert_close(read_weight(layer(x, mask=mask))[:, valid], expected[:, valid])


def test_start_token_normalizes_to_zero_after_embedding_updates():
    layer = ktc.SequenceNormalization(causal=True)
    for update in range(6):
        x = create_random_walks(4, seed=update)
        x[:, 0] = 0.1 * update
        expected = layer(x, training=True)[:, 0]
    assert_close([expected, layer(x)[:, 0]], [np.zeros((16, 2))] * 2, 1e-3)


def test_fully_masked_batch_keeps_moving_averages():
    layer, _ = train_causal_layer(create_random_walks(5))
    before = layer.get_weights()
    layer(create_random_walks(5), mask=np.zeros((16, 5), bool), training=True)
    assert_close(layer.get_weights(), before)


def test_stateful_layer_counts_valid_timesteps_per_row():
    x, mask = create_random_walks(9, rows=5), np.random.default_rng(0).random((5, 9)) < 0.7
    reference, _ = train_causal_layer(x)
    layer = ktc.SequenceNormalization(causal=True, stateful=True)
    layer.build(x.shape)
    layer.set_weights(reference.get_weights())
    for _ in range(2):
        chunks = [layer(x[:, part], mask=mask[:, part]) for part in (slice(4), slice(4, 9))]
        assert_close(tf.concat(chunks, axis=1), reference(x, mask=mask))
        layer.reset_state()


def test_timestep_table_is_saved(tmp_path):
    x = create_random_walks(9)
    model = keras.Sequential([keras.Input((None, 2)), ktc.SequenceNormalization(causal=True)])
    expected = model(x, training=True)
    model.save(tmp_path / "model.keras")
    assert_close(keras.models.load_model(tmp_path / "model.keras")(x), expected)


def test_causal_stack_of_0_2_0_keeps_outputs_until_trained():
    path = SAVED_DIRECTORY / f"causal-0.2.0-keras{3 if KERAS_3 else 2}"
    model, sample = keras.models.load_model(f"{path}.keras"), np.load(f"{path}.npz")
    assert_close(model(sample["x"]), sample["y"])
    expected = model(sample["x"], training=True)
    assert_close(model(sample["x"]), expected, 1e-3)
    assert np.abs(expected - sample["y"]).max() > 0.1


@pytest.mark.skipif(KERAS_3, reason="only Keras 2 loads a SavedModel as a Keras model")
def test_saved_model_of_0_2_0_loads_with_partial_checkpoint():
    options = tf.saved_model.LoadOptions(allow_partial_checkpoint=True)
    model = keras.models.load_model(SAVED_DIRECTORY / "normalization-0.2.0-keras2", options=options)
    assert_close(model(tf.constant([[[1.0, 2], [3, 8]]])), np.array([[[-1, -1], [1, 1]]]))
