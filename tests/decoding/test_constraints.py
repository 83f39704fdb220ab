import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_topiccells.decoding import Decoder, Item
from tests.decoding.scripted import (
    END,
    MODES,
    SHAPE,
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
    satisfies_items,
)

seeds = st.integers(0, 10**6)
phrases = st.lists(st.sampled_from([A, B, C, D]), min_size=1, max_size=3)
counts = st.sampled_from([(1, None), (1, None), (1, 1), (0, 0), (0, 1), (2, 2), (1, 2), (2, None)])
items = st.builds(
    lambda alternatives, n: Item(alternatives, *n),
    st.lists(phrases, min_size=1, max_size=2),
    counts,
)
item_lists = st.lists(items, max_size=3)
FINISHED = [sequence for sequence in enumerate_sequences(6) if sequence[-1] == END]


def fits_max_length(items, max_length, banned=()):
    alternatives = [[x for x in item.alternatives if not set(x) & set(banned)] for item in items]
    return (
        sum(i.least * min(map(len, x), default=99) for i, x in zip(items, alternatives))
        < max_length
    )


@settings(max_examples=60)
@given(seed=seeds, items=item_lists, length_penalty=st.sampled_from([0, 1]))
def test_wide_beams_equal_exhaustive_search(decoder, seed, items, length_penalty):
    table = create_random_table(seed)
    valid = [
        sequence for sequence in FINISHED if len(sequence) <= 5 and satisfies_items(items, sequence)
    ]

    def run_search():
        return decoder.beam(create_state(table), 5, 800, 4, length_penalty, requirements=[items])

    forbidden = [
        x[0] for item in items for x in item.alternatives if item.most == 0 and len(x) == 1
    ]
    if valid and fits_max_length(items, 5, forbidden):
        assert_sequences_equal(run_search(), rank_exhaustively(table, valid, length_penalty))
    else:
        with pytest.raises(ValueError, match="`requirements` of input 0"):
            run_search()


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=40)
@given(
    seed=seeds,
    items=item_lists,
    min_length=st.integers(1, 6),
    n=st.integers(1, 3),
    banned=st.sampled_from([[START], [START, D], [D]]),
    prefix=st.sampled_from([[], [], [A], [C, B]]),
)
def test_satisfiable_constraints_always_return_finished_sequence(
    decoder, mode, seed, items, min_length, n, banned, prefix
):
    table = create_random_table(seed)

    def is_valid(sequence):
        starts = sequence[: len(prefix)] == prefix
        return (
            starts
            and len(sequence) >= min_length
            and not set(banned) & set(sequence)
            and satisfies_items(items, sequence)
        )

    def run_search():
        controls = {"min_length": min_length, "no_repeat_ngram": n, "banned": banned}
        return run_mode(
            decoder,
            mode,
            create_state(table),
            6,
            requirements=[items],
            prefix=[*prefix, END],
            **controls,
        )

    forbidden = [
        x[0] for item in items for x in item.alternatives if item.most == 0 and len(x) == 1
    ]
    if fits_max_length(items, 6, banned + forbidden) and any(map(is_valid, FINISHED)):
        result = run_search()
        sequences = get_sequences(result)
        assert sequences
        assert all(sequence[-1] == END and is_valid(sequence) for sequence in sequences)
        assert_sequences_equal(
            result,
            [(sequence, sum(compute_token_scores(table, sequence))) for sequence in sequences],
        )
    else:
        with pytest.raises(ValueError, match="`requirements` of input 0"):
            run_search()


@pytest.mark.parametrize("mode", MODES)
def test_no_repeat_ngram_is_relaxed_only_for_conflicting_inputs(decoder, mode):
    table = create_logits({A: 0.9, B: 0.04, C: 0.03, D: 0.02, END: 0.01})
    requirements = [[Item([B])], [Item([B], 3, 3)], [Item([C]), Item([D])]]
    controls = {"min_length": 2, "no_repeat_ngram": 1, "banned": [START], "prefix": [END]}
    result = run_mode(
        decoder, mode, create_state(table, table, table), 7, requirements=requirements, **controls
    )
    for row, items in enumerate(requirements):
        assert result.finished[row, 0]
        assert all(
            satisfies_items(items, x) and has_repeated_ngram(x, 1) == (row == 1)
            for x in get_sequences(result, row)
        )


def test_narrow_beam_inserts_phrase_at_likeliest_position(decoder):
    table = np.tile(create_logits({A: 0.997, B: 0.001, C: 0.001, D: 0.001}), [*SHAPE[:3], 1])
    table[2] = create_logits({A: 0.9, START: 0.09, B: 0.01})
    table[3, :, B], table[4, :, C] = (
        create_logits({A: 0.5, C: 0.5}),
        create_logits({A: 0.5, D: 0.5}),
    )
    table[7:] = create_logits({END: 0.9, A: 0.097, B: 0.001, C: 0.001, D: 0.001})
    phrase = [[Item([[B, C, D]])]]
    for width in (3, 500):
        result = decoder.beam(create_state(table), 10, width, requirements=phrase)
        assert get_sequences(result) == [[A, A, B, C, D, A, A, END]]
    with pytest.raises(ValueError, match="take 3 tokens .* do not fit `max_length`=3"):
        decoder.beam(create_state(table), 3, requirements=phrase)


def test_unlikely_required_token_is_not_delayed_to_max_length(decoder):
    table = create_logits({A: 0.2, C: 0.2, D: 0.2, END: 0.4, B: 1e-7})
    result = decoder.beam(create_state(table), 10, 3, requirements=[[Item([B])]])
    assert get_sequences(result) == [[B, END]]


def test_greedy_redistributes_end_probability_to_required_tokens(decoder):
    table = create_logits({END: 0.9, A: 0.09, B: 0.006, C: 0.004})
    result = decoder.greedy(create_state(table), 10, requirements=[[Item([C]), Item([B])]])
    assert get_sequences(result) == [[B, C, END]]


def test_token_of_one_item_separates_tokens_of_another(decoder):
    items = [Item([A], 2), Item([[A, A]], 0, 0), Item([B])]
    result = decoder.beam(create_state(np.zeros(VOCABULARY_SIZE)), 4, 5, 5, requirements=[items])
    assert get_sequences(result) == [[A, B, A, END]]


@pytest.fixture(scope="session", name="large_decoder")
def create_large_decoder():
    """A model whose logits are its state."""
    return Decoder.from_step(lambda _, logits: (logits, logits))


@pytest.fixture(scope="session", name="ascending_logits")
def create_ascending_logits(convert_array):
    return convert_array(np.arange(40, dtype=np.float32)[None])


@pytest.mark.parametrize(
    ("most", "extra_items", "prefix"),
    [
        (None, [], []),
        (1, [], []),
        (1, [], [3, 30, 3, 20]),
        (1, [Item([3], 25, 25)], []),
        (1, [Item([15], 1, 1)], []),
        (1, [Item([3], 0, 10**9), Item([15], 1, 10**9)], []),
    ],
)
def test_many_phrases_with_shared_token_are_satisfied(
    large_decoder, ascending_logits, most, extra_items, prefix
):
    items = [*(Item([[3, word]], 1, most) for word in range(10, 35)), *extra_items]
    max_length = 51 + sum(item.least for item in extra_items)
    result = large_decoder.beam(
        ascending_logits, max_length, 3, requirements=[items], prefix=[*prefix, END]
    )
    [sequence] = get_sequences(result)
    assert sequence[-1] == END
    assert satisfies_items(items, sequence)


def test_order_dependent_failure_error_mentions_order(large_decoder, ascending_logits):
    items = [Item([[3, word]], 1, 1) for word in range(10, 35)] + [Item([[10, 3, 11]], 0, 0)]
    with pytest.raises(ValueError, match="in the order given"):
        large_decoder.beam(ascending_logits, 51, requirements=[items])


def test_bag_of_words_allows_any_order(large_decoder, ascending_logits):
    bag = range(10, 25)
    other_tokens = Item(set(range(40)) - {*bag, END}, 0, 0)
    items = [other_tokens, *(Item([word], 1, 1) for word in bag)]
    result = large_decoder.greedy(ascending_logits, 16, min_length=16, requirements=[items])
    assert get_sequences(result) == [[*reversed(bag), END]]


@pytest.mark.parametrize(
    ("requirements", "controls", "message"),
    [
        ([[], [Item([B])]], {"banned": [B]}, r"input 1: .* needs a token that is banned.*\[3\]"),
        ([[Item([[A, B]]), Item([B], 0, 0)], []], {}, "forbidden by another item"),
        ([[Item([B], 2), Item([B], 0, 1)], []], {}, "contradict each other"),
        ([[Item([B], 0, 0)], []], {"prefix": [B]}, "prefix contains token 3"),
        ([[Item([B], 3)], []], {"prefix": [A] * 3}, "items and the prefix take 6 tokens"),
        ([[Item([B], 10**9)], []], {}, "do not fit"),
        ([[Item([VOCABULARY_SIZE])], []], {}, "below the vocabulary size, 6"),
        ([[Item([END])], []], {}, "not the end token"),
        ([[], [Item([START])]], {}, "input 1: .* not contain the start token, 1"),
        ([[Item([B, [START, A]], 0, 1)], []], {}, "not contain the start token, 1"),
        ([[], []], {"banned": [END]}, "end token is `banned`"),
        ([[]], {}, "one entry for each input of the state, 2, got 1"),
        ([Item([B]), Item([B])], {}, "a list of Items for each input"),
        ([[B], [B]], {}, "a list of Items for each input"),
    ],
)
def test_unsatisfiable_requirements_raise_error(decoder, requirements, controls, message):
    with pytest.raises((ValueError, TypeError), match=message):
        decoder.beam(create_state(0, 0), 6, requirements=requirements, **controls)


def test_item_can_forbid_start_token(decoder):
    state = create_state(create_logits({START: 0.6, END: 0.4}))
    result = decoder.greedy(state, 3, requirements=[[Item([START], 0, 0)]])
    assert np.asarray(result.ids).tolist() == [[[END]]]


@pytest.mark.parametrize(
    "arguments", [([],), ([[]],), (7,), (["a"],), ([1.5],), ([-1],), ([3], 2, 1), ([3], -1)]
)
def test_invalid_item_arguments_raise_error(arguments):
    with pytest.raises((ValueError, TypeError), match="alternatives|least|most"):
        Item(*arguments)
