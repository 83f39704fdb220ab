import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.decoding.scripted import (
    END,
    MODES,
    START,
    VOCABULARY_SIZE,
    A,
    B,
    C,
    D,
    assert_sequences_equal,
    compute_token_scores,
    create_logits,
    create_random_table,
    create_state,
    enumerate_sequences,
    get_sequences,
    has_repeated_ngram,
    rank_exhaustively,
    run_mode,
)

# These values have no effect, but keep every control in use, so each mode is traced once.
NEUTRAL_CONTROLS = {
    "min_length": 1,
    "banned": [START],
    "no_repeat_ngram": 99,
    "repetition_penalty": 1.0001,
    "prefix": [END],
}
LIKELY_END_LOGITS = create_logits({END: 0.9, A: 0.09, B: 0.006, C: 0.003, D: 0.001})


@pytest.fixture(params=MODES, name="decode")
def bind_mode(request, decoder):
    return lambda *args, **controls: run_mode(
        decoder, request.param, *args, **{**NEUTRAL_CONTROLS, **controls}
    )


@pytest.mark.parametrize("n", [1, 2, 3])
def test_min_length_and_no_repeat_ngram_are_enforced(decode, n):
    result = decode(
        create_state(LIKELY_END_LOGITS, LIKELY_END_LOGITS), 9, min_length=[5, 2], no_repeat_ngram=n
    )
    for row, min_length in enumerate([5, 2]):
        sequences = get_sequences(result, row)
        assert min(map(len, sequences)) == min_length
        assert not any(has_repeated_ngram(sequence, n) for sequence in sequences)
        assert_sequences_equal(
            result, [(x, sum(compute_token_scores(LIKELY_END_LOGITS, x))) for x in sequences], row
        )


def test_banned_tokens_never_appear(decode):
    result = decode(create_state(LIKELY_END_LOGITS), 4, banned={END, A})
    assert set(np.asarray(result.ids).flat) <= {B, C, D}
    assert np.asarray(result.lengths).min() == 4
    assert not np.asarray(result.finished).any()


def test_banning_all_tokens_returns_no_sequence(decode):
    assert_sequences_equal(
        decode(create_state(LIKELY_END_LOGITS), 4, banned=range(VOCABULARY_SIZE)), []
    )


def test_sequence_stops_unfinished_when_all_tokens_are_masked(decode):
    result = decode(create_state(LIKELY_END_LOGITS), 9, min_length=9, no_repeat_ngram=1)
    assert not np.asarray(result.finished).any()
    assert not np.isnan(result.scores).any()
    assert all(sorted(sequence) == [A, B, C, D] for sequence in get_sequences(result))


def test_repetition_penalty_changes_tokens_but_not_scores(decode):
    table = create_logits({A: 0.7, B: 0.2, C: 0.1})
    result = decode(create_state(table), 3, repetition_penalty=50)
    assert all(sorted(sequence) == [A, B, C] for sequence in get_sequences(result))
    np.testing.assert_allclose(result.scores, np.log(0.7 * 0.2 * 0.1), atol=1e-5)


def test_per_input_prefix_overrides_other_controls(decode):
    table, prefixes = create_random_table(0), [[D, D, START], [], [B]]
    result = decode(create_state(table, table, table), 6, prefix=prefixes, no_repeat_ngram=1)
    for row, prefix in enumerate(prefixes):
        sequences = get_sequences(result, row)
        assert sequences
        assert all(sequence[: len(prefix)] == prefix for sequence in sequences)
        assert not any(set(sequence[len(prefix) :]) & set(prefix) for sequence in sequences)
        assert_sequences_equal(
            result,
            [(sequence, sum(compute_token_scores(table, sequence))) for sequence in sequences],
            row,
        )


@given(
    seed=st.integers(0, 10**6),
    min_length=st.integers(1, 5),
    n=st.integers(1, 3),
    penalty=st.sampled_from([0.5, 1.5]),
    prefix=st.sampled_from([[], [A], [C, B]]),
)
def test_wide_beams_equal_exhaustive_search_under_all_controls(
    decoder, seed, min_length, n, penalty, prefix
):
    table = create_random_table(seed, vocabulary_size=5)
    allowed = [
        sequence
        for sequence in enumerate_sequences(5, vocabulary_size=5)
        if len(sequence) >= min_length
        and START not in sequence
        and not has_repeated_ngram(sequence, n)
        and sequence[: len(prefix)] == prefix
    ]
    controls = {"min_length": min_length, "no_repeat_ngram": n, "repetition_penalty": penalty}
    result = decoder.beam(
        create_state(table), 5, 400, 6, 0.7, banned=[START], prefix=[*prefix, END], **controls
    )
    assert_sequences_equal(result, rank_exhaustively(table, allowed, 0.7, penalty))
