import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.decoding.scripted import (
    END,
    SHAPE,
    A,
    B,
    assert_sequences_equal,
    compute_token_scores,
    create_logits,
    create_random_table,
    create_state,
    enumerate_sequences,
    get_sequences,
    rank_exhaustively,
)

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("masked", [-np.inf, -1e9])
def test_finished_hypotheses_are_not_extended(decoder, masked):
    table = np.tile(create_logits({END: 1}), [*SHAPE[:3], 1])
    table[0] = create_logits({END: 0.6, A: 0.4})
    result = decoder.beam(create_state(np.maximum(table, masked)), 8, beam_width=20, n_best=20)
    assert_sequences_equal(result, [([END], np.log(0.6)), ([A, END], np.log(0.4))])
    assert result.ids.shape == (1, 20, 2)
    assert (np.asarray(result.ids)[0, 2:] == END).all()


@pytest.mark.parametrize("length_penalty", [0, 0.7, 2])
@given(seed=seeds)
def test_wide_beams_equal_exhaustive_search(decoder, length_penalty, seed):
    table = create_random_table(seed, vocabulary_size=4)
    expected = rank_exhaustively(table, enumerate_sequences(4, vocabulary_size=4), length_penalty)
    for n_best in (1, 5, 130):  # 40 sequences finish and 81 are truncated
        assert_sequences_equal(
            decoder.beam(create_state(table), 4, 256, n_best, length_penalty), expected
        )


def test_pruning_keeps_long_sequence_favored_by_length_penalty(decoder):
    table = np.tile(create_logits({A: 1}), [*SHAPE[:3], 1])
    table[0], table[9] = create_logits({END: 0.9, A: 0.1}), create_logits({END: 1})
    assert get_sequences(decoder.beam(create_state(table), 10, 2, length_penalty=1)) == [[END]]
    assert get_sequences(decoder.beam(create_state(table), 10, 2, length_penalty=2)) == [
        [A] * 9 + [END]
    ]


@given(seed=seeds)
def test_batched_result_equals_single_input_result(decoder, seed):
    tables, limits = [create_random_table(seed + i) for i in range(3)], [3, 9, 6]
    batched = decoder.beam(create_state(*tables), limits, 4, 4, 0.5)
    for row, (table, limit) in enumerate(zip(tables, limits)):
        sequences = get_sequences(decoder.beam(create_state(table), limit, 4, 4, 0.5))
        assert_sequences_equal(
            batched,
            [(sequence, sum(compute_token_scores(table, sequence))) for sequence in sequences],
            row,
        )


@given(seed=seeds)
def test_beam_width_one_equals_greedy_and_argmax(decoder, seed):
    table, path = create_random_table(seed), [0, 1]
    while len(path) < 9 and path[-1] != END:
        path.append(table[len(path) - 2, path[-2], path[-1]].argmax())
    expected = [(path[2:], sum(compute_token_scores(table, path[2:])))]
    assert_sequences_equal(decoder.greedy(create_state(table), 7), expected)
    assert_sequences_equal(decoder.beam(create_state(table), 7, beam_width=1), expected)


def test_truncated_sequence_is_not_finished(decoder):
    result = decoder.beam(create_state(create_logits({A: 0.9, B: 0.1})), 3, 2)
    assert_sequences_equal(result, [([A, A, A], 3 * np.log(0.9))])
