"""Batching, errors and selection primitives, on each framework."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_topiccells.backend.constants import MIN_LOG_PROBABILITY
from keras_topiccells.decoding import Item, search
from tests.decoding.scripted import END, MODES, SHAPE, create_random_table, create_state, run_mode


def test_chunking_preserves_results(decoder, create_decoder, monkeypatch):
    state = create_state(*map(create_random_table, range(7)))
    options = {"beam_width": 3, "n_best": 2, "requirements": [[Item([3], i % 3)] for i in range(7)]}
    whole = decoder.beam(state, range(3, 10), **options)
    monkeypatch.setattr(search, "CHUNK_VALUES", 7000)  # two inputs with three beams
    chunked = create_decoder().beam(state, range(3, 10), trace=True, **options)
    for expected, actual in zip(whole[:4], chunked):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(np.sum(chunked.token_scores, 2), whole.scores, atol=1e-5)


def test_empty_batch_returns_empty_result(decoder):
    for mode in MODES:
        assert run_mode(decoder, mode, create_state(), 5).ids.shape[::2] == (0, 0)
    assert decoder.beam(create_state(), 5, requirements=[]).scores.shape == (0, 1)
    assert decoder.score(create_state(), np.zeros([0, 3], int)).scores.shape == (0, 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_logits_raise_error(decoder, mode, value):
    table = np.zeros(SHAPE)
    table[..., END], table[1, ..., 4] = -9, value
    with pytest.raises(ValueError, match="NaN or infinite"):
        run_mode(decoder, mode, create_state(0, table), 5)


@given(
    seed=st.integers(0, 10**6),
    width=st.sampled_from([1, 2, 7, 64, 701, 1000]),
    k=st.integers(3, 40),
    segment_ids=st.sampled_from([[0, 0, 0], [1, 1, 1, 4, 5, 5], [2] * 3 + [3] * 3]),
)
def test_top_k_by_blocks_equals_sorting(xp, convert_array, seed, width, k, segment_ids):
    random, segment_ids = np.random.default_rng(seed), np.int32(segment_ids)
    x = random.normal(size=(len(segment_ids), width)).astype(np.float32)
    offsets = random.normal(size=len(x)).astype(np.float32)
    results = xp.segment_top_k(*map(convert_array, (x, offsets, segment_ids)), k)
    values, rows, columns = (np.asarray(each) for each in results)
    totals = x + offsets[:, None]
    expected = []
    for segment_id in np.unique(segment_ids):
        indices = np.flatnonzero(segment_ids.repeat(width) == segment_id)
        expected.extend(indices[np.argsort(-totals.flat[indices])[:k]])
    is_valid = values > MIN_LOG_PROBABILITY
    np.testing.assert_array_equal(values[is_valid], totals.flat[expected])
    np.testing.assert_array_equal((rows * width + columns)[is_valid], expected)
    np.testing.assert_array_equal(xp.top_k(convert_array(x), k)[1], np.argsort(-x)[:, :k])
    np.testing.assert_array_equal(xp.argmax(convert_array(x), axis=1), x.argmax(1))


def test_zero_length_sequences_have_no_score(decoder):
    result = decoder.score(create_state(0, 0), [[3, END], [4, END]], [0, 0], trace=True)
    np.testing.assert_array_equal(result.scores, [[-np.inf]] * 2)
    np.testing.assert_array_equal(result.token_scores, np.zeros([2, 1, 2]))
