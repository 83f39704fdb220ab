import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests import references
from tests.references import read_weight
from tests.zoo import assert_close, keras, layers, randomize_weights

SOURCE = np.array([[3, 4, 5, 6], [0, 7, 0, 3], [5, 0, 0, 0]])
TARGET = np.array([[5, 3, 2], [4, 2, 0], [2, 0, 0]])
SERIES = np.random.default_rng(0).normal(size=(3, 5, 2)).astype("float32")


def create_token_model(decoder_cell=None):
    cells = ktc.ElmanCell(5), decoder_cell or layers.LSTMCell(3)
    model = ktc.EncoderDecoder(*cells, source_words=8, target_words=6, embedding_size=4)
    model([SOURCE, TARGET])
    return randomize_weights(model)


def create_feature_model(**options):
    model = ktc.EncoderDecoder(ktc.ElmanCell(4), ktc.ElmanCell(4), target_size=2, **options)
    model(SERIES if model.steps else [SERIES, SERIES])
    return randomize_weights(model)


def apply_dense(layer, x):
    return x @ read_weight(layer.kernel) + read_weight(layer.bias)


def compute_encoding(model, vectors):
    run_step, h = (
        references.create_elman_step(model.encoder_cell),
        np.zeros(model.encoder_cell.units),
    )
    for x in vectors:
        _, h = run_step(x, h)
    return h


def test_token_logits_match_numpy_with_padding_and_bridge():
    model = create_token_model()
    logits, run_step = model([SOURCE, TARGET]), references.create_lstm_step(model.decoder_cell)
    for row, (source, target) in enumerate(zip(SOURCE, TARGET)):
        h = compute_encoding(
            model, read_weight(model.source_embedding.embeddings)[source[source > 0]]
        )
        state = np.split(apply_dense(model.bridge, h), 2)
        for t, previous in enumerate([1, *target[target > 0][:-1]]):
            h, state = run_step(read_weight(model.target_embedding.embeddings)[previous], state)
            assert_close(logits[row, t], apply_dense(model.output_layer, h))


def test_outputs_with_steps_match_numpy():
    model = create_feature_model(steps=3, mask_value=-999.9)
    padded = np.pad(SERIES.astype("float64"), [(0, 0), (0, 2), (0, 0)], constant_values=-999.9)
    actual, run_step = model(padded, steps=4), references.create_elman_step(model.decoder_cell)
    assert model(padded).shape == (3, 3, 2) and model.bridge is None
    for row, series in enumerate(SERIES):
        h = compute_encoding(model, series)
        for t in range(4):
            _, h = run_step(np.zeros(1), h)
            assert_close(actual[row, t], apply_dense(model.output_layer, h))


def test_forecast_matches_teacher_forcing_on_forecast():
    model = create_feature_model()
    forecast = model.forecast(SERIES, 4)
    assert_close(model([SERIES, forecast]), forecast)
    assert_close(
        model.forecast(layers.Masking()(tf.pad(SERIES, [(0, 0), (0, 2), (0, 0)])), 4), forecast
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_fit_and_evaluate_exclude_padding(compiled):
    model = create_token_model()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.1), loss, metrics=["accuracy"], jit_compile=compiled)
    source, target = np.tile(SOURCE, (30, 1)), np.tile(TARGET, (30, 1))
    model.fit([source, target], target, batch_size=3, shuffle=False, verbose=0)
    # The two evaluations differ only in the label of the padding.
    scores = [
        model.evaluate([SOURCE, TARGET], np.where(TARGET > 0, TARGET, label), verbose=0)
        for label in (0, 5)
    ]
    assert_close(*scores)
    result = model.make_decoder().beam(model.encode(SOURCE), max_length=3, beam_width=2)
    assert np.array_equal(result.ids[:, 0], np.where(TARGET > 0, TARGET, model.end_id))


def test_tfa_decoder_matches_greedy_search():
    seq2seq = pytest.importorskip("tensorflow_addons.seq2seq", reason="tfa needs Keras 2")
    model = create_token_model()
    sampler, state = seq2seq.GreedyEmbeddingSampler(), model.encode(SOURCE)
    decoder = seq2seq.BasicDecoder(
        model.decoder_cell, sampler, model.output_layer, maximum_iterations=5, impute_finished=True
    )
    actual, _, _ = decoder(
        model.target_embedding.embeddings, start_tokens=[1] * 3, end_token=2, initial_state=state
    )
    expected = model.make_decoder().greedy(state, max_length=5).ids[:, 0]
    assert np.array_equal(actual.sample_id, expected[:, : actual.sample_id.shape[1]])


@pytest.mark.parametrize(
    "create_model, inputs",
    [
        (lambda: create_token_model([layers.GRUCell(3), ktc.IndRNNCell(2)]), [SOURCE, TARGET]),
        (lambda: create_feature_model(steps=2, mask_value=0), SERIES),
    ],
)
def test_reloaded_model_keeps_outputs(create_model, inputs, tmp_path):
    model = create_model()
    model.save(tmp_path / "model.keras")
    assert_close(keras.models.load_model(tmp_path / "model.keras")(inputs), model(inputs))


def test_bundle_shares_cell_and_rejects_internal_sublayer(tmp_path):
    model = create_token_model()
    ktc.Bundle(model=model, cell=model.decoder_cell).save(tmp_path / "both.keras")
    loaded = keras.models.load_model(tmp_path / "both.keras")
    assert loaded["cell"] is loaded["model"].decoder_cell
    assert_close(loaded["model"].weights, model.weights)
    with pytest.raises(ValueError, match="creates 'embedding.*itself"):
        ktc.Bundle(model=model, embedding=model.target_embedding)


def test_functional_model_uses_implicit_mask():
    model, ids = create_feature_model(steps=2), keras.Input((None,), dtype="int32")
    outer = keras.Model(ids, model(layers.Embedding(8, 2, mask_zero=True)(ids)))
    assert_close(outer(np.array([[7, 3, 0, 0]])), outer(np.array([[7, 3]])))


@pytest.mark.parametrize(
    "invalid_call, message",
    [
        (lambda: ktc.EncoderDecoder(layers.GRUCell(2), layers.GRUCell(2)), "`target_words`"),
        (lambda: create_token_model(layers.GRU(2)), "`decoder_cell`.*Pass that layer's `.cell`"),
        (lambda: create_token_model(ktc.SCLSTMCell(2, 2)), "`decoder_cell`.*needs a condition"),
        (lambda: create_token_model()(SOURCE), r"`\[source, target\]`"),
        (lambda: create_token_model()([SOURCE, TARGET[:2]]), r"`target`.*batch=3.*\[2, 3\]"),
        (lambda: create_token_model()([SOURCE + 1, TARGET]), "`source` must hold ids from 0 to 7"),
        (
            lambda: create_token_model()([SOURCE, TARGET[:, ::-1] + 1]),
            "`target` must hold ids from 0 to 5",
        ),
        (lambda: create_feature_model()([SOURCE, SERIES]), "`source_words`"),
        (lambda: create_feature_model()([SERIES, SERIES[:, :, :1]]), "`target`.*features=2"),
        (lambda: create_feature_model().make_decoder(), "`forecast`"),
    ],
)
def test_invalid_argument_error_names_parameter(invalid_call, message):
    with pytest.raises((TypeError, ValueError, tf.errors.InvalidArgumentError), match=message):
        invalid_call()
