import numpy as np
import pytest

from keras_topiccells.decoding import Decoder
from tests.decoding.scripted import (
    VOCABULARY_SIZE,
    A,
    B,
    C,
    assert_sequences_equal,
    compute_token_scores,
    create_logits,
    create_random_table,
    create_state,
    get_sequences,
)


def test_only_equal_seeds_give_equal_samples(decoder):
    state = create_state(np.zeros(VOCABULARY_SIZE))
    runs = [
        str(get_sequences(decoder.sample(state, 8, seed=s, n=9))) for s in (1, 1, 2, None, None)
    ]
    assert runs[0] == runs[1]
    assert len(set(runs)) == 4


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"temperature": 0.5}, np.array([25, 9, 4]) / 38),
        ({"temperature": 1e-6}, [1, 0, 0]),
        ({"top_p": 0.7}, [0.625, 0.375, 0]),
        ({"top_p": 0.01}, [1, 0, 0]),
        ({"top_p": 1}, [0.5, 0.3, 0.2]),
        ({"top_p": 0.6, "temperature": 0.5}, [1, 0, 0]),
        ({"top_k": 2}, [0.625, 0.375, 0]),
        ({"top_k": 99}, [0.5, 0.3, 0.2]),
        ({"top_k": 2, "top_p": 0.6}, [1, 0, 0]),
    ],
)
def test_sample_frequencies_match_probabilities(decoder, options, expected):
    table = create_logits({B: 0.5, C: 0.3, A: 0.2})
    result = decoder.sample(create_state(table), 2, seed=3, n=3000, **options)
    ids = np.asarray(result.ids)[0]
    pairs = [[np.all(ids == (x, y), 1).mean() for y in (B, C, A)] for x in (B, C, A)]
    np.testing.assert_allclose(pairs, np.outer(expected, expected), atol=0.025)  # independent steps
    assert set(ids.flat) == {x for x, probability in zip((B, C, A), expected) if probability}
    np.testing.assert_allclose(result.scores[0], table[ids].sum(1), atol=1e-5)


@pytest.mark.parametrize("vocabulary_size", [101, 601])  # without blocks and with them
def test_nucleus_frequencies_match_with_large_vocabulary(convert_array, vocabulary_size):
    probabilities = np.random.default_rng(0).permutation(
        np.arange(1.0, vocabulary_size + 1) ** -1.5
    )
    probabilities /= probabilities.sum()
    is_in_nucleus = np.array(
        [probabilities[probabilities > each].sum() < 0.8 for each in probabilities]
    )
    state = convert_array(np.log([probabilities], dtype=np.float32))
    sampler = Decoder.from_step(lambda _, logits: (logits, logits))
    sampled = sampler.sample(state, 1, top_p=0.8, seed=1, n=5000).ids[0, :, 0]
    frequencies = np.bincount(sampled, minlength=vocabulary_size) / 5000
    np.testing.assert_array_equal(frequencies > 0, is_in_nucleus)
    np.testing.assert_allclose(
        frequencies, probabilities * is_in_nucleus / probabilities[is_in_nucleus].sum(), atol=0.02
    )
    sampled = sampler.sample(state, 1, seed=1, n=5000).ids[0, :, 0]
    np.testing.assert_allclose(
        np.bincount(sampled, minlength=vocabulary_size) / 5000, probabilities, atol=0.02
    )


def test_sample_scores_equal_model_log_probabilities(decoder):
    tables = [create_random_table(1), create_random_table(2)]
    result = decoder.sample(create_state(*tables), 6, temperature=3, seed=0, n=5)
    for row, table in enumerate(tables):
        sequences = get_sequences(result, row)
        assert len(set(map(tuple, sequences))) > 1
        assert_sequences_equal(
            result,
            [(sequence, sum(compute_token_scores(table, sequence))) for sequence in sequences],
            row,
        )
