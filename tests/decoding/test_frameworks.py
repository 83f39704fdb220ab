"""The search on TensorFlow against the same search on NumPy, and against exhaustive search."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from keras_topiccells.decoding import Decoder, Item
from tests.decoding.keras_models import create_scripted_decoder
from tests.decoding.scripted import (
    END,
    START,
    A,
    B,
    C,
    assert_sequences_equal,
    create_random_table,
    create_state,
    enumerate_sequences,
    has_repeated_ngram,
    rank_exhaustively,
    run_scripted_step,
    satisfies_items,
)
from tests.decoding.test_from_step import TABLE, Cache, run_cached_step

DECODERS = Decoder.from_step(run_scripted_step), create_scripted_decoder()
ITEMS = [Item([A]), Item([B], 1, 1), Item([[B, C]]), Item([C], 0, 1), Item([[A, A]], 0, 0)]


def assert_results_close(actual, expected):
    for x, y in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        if y is not None:
            assert (x.shape, x.dtype) == (y.shape, y.dtype)
            np.testing.assert_allclose(x, y, atol=1e-4)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    item_lists=st.lists(
        st.lists(st.sampled_from(ITEMS), max_size=2, unique=True), min_size=1, max_size=3
    ),
    min_length=st.integers(1, 4),
    ngram_size=st.integers(2, 3),
    repetition_penalty=st.sampled_from([0.7, 1.5]),
    length_penalty=st.sampled_from([0, 0.7]),
    prefix=st.sampled_from([[], [A], [C]]),
)
def test_frameworks_agree_and_equal_exhaustive_search(
    seed, item_lists, min_length, ngram_size, repetition_penalty, length_penalty, prefix
):
    tables = [create_random_table(seed + row, vocabulary_size=5) for row in range(len(item_lists))]
    allowed = [
        sequence
        for sequence in enumerate_sequences(5, vocabulary_size=5)
        if sequence[-1] == END
        and len(sequence) >= min_length
        and START not in sequence
        and not has_repeated_ngram(sequence, ngram_size)
        and sequence[: len(prefix)] == prefix
    ]
    valid = [[x for x in allowed if satisfies_items(items, x)] for items in item_lists]
    assume(all(valid))
    state = create_state(*tables)
    controls = {
        "max_length": 5,
        "min_length": min_length,
        "banned": [START],
        "no_repeat_ngram": ngram_size,
        "repetition_penalty": repetition_penalty,
        "prefix": [*prefix, END],
        "requirements": item_lists,
        "trace": True,
    }
    for width in (3, 200):
        options = {"beam_width": width, "n_best": 3, "length_penalty": length_penalty}
        results = [decoder.beam(state, **options, **controls) for decoder in DECODERS]
        assert_results_close(*results)
    for row, table in enumerate(tables):
        expected = rank_exhaustively(table, valid[row], length_penalty, repetition_penalty)
        for result in results:
            assert_sequences_equal(result, expected, row)
    assert_results_close(*(decoder.greedy(state, **controls) for decoder in DECODERS))


def run_cached_tensor_step(token_ids, state):
    keys = tf.concat([state["cache"].keys, tf.gather(TABLE, token_ids)[:, None]], axis=1)
    logits = tf.sin(tf.reduce_sum(keys, axis=1)) + state["bias"][0]
    length = tf.fill([tf.size(token_ids), 1], tf.shape(keys)[1])
    return logits, {**state, "cache": Cache(keys)}, {"length": length}


def create_cached_state(length):
    return {"cache": Cache(TABLE[:2, None].repeat(length, 1)), "bias": [TABLE[:2]]}


def test_growing_tensor_state_equals_numpy_state():
    decoder, reference = map(Decoder.from_step, (run_cached_tensor_step, run_cached_step))
    for length in (0, 3):
        state = create_cached_state(length)
        tensors = tf.nest.map_structure(lambda x: x if x is None else tf.constant(x), state)
        for mode in ("greedy", "beam"):
            options = {"max_length": [4, 6], "min_length": 3, "trace": True}
            actual = getattr(decoder, mode)(tensors, **options)
            assert tf.is_tensor(actual.ids)
            assert_results_close(actual, getattr(reference, mode)(state, **options))


def test_exported_step_function_equals_numpy_search(tmp_path):
    def create_state_from_bias(bias):
        return {"cache": Cache(bias[:, None]), "bias": [bias]}

    signature = [tf.TensorSpec([None, 7], name="bias")]
    Decoder.from_step(run_cached_tensor_step).export(
        tmp_path, "beam", initial_state=create_state_from_bias, input_signature=signature
    )
    loaded = tf.saved_model.load(str(tmp_path))
    expected = Decoder.from_step(run_cached_step).beam(create_cached_state(1))
    np.testing.assert_array_equal(loaded.serve(TABLE[:2])["ids"], expected.ids)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda _, x: (x, [x, x]), "must return a state of 1 tensors, got 2"),
        (lambda _, x: (x, x[:, 0]), "must keep the dtype and rank"),
    ],
)
def test_changed_state_structure_raises_error(step, message):
    with pytest.raises(ValueError, match=message):
        Decoder.from_step(step).greedy(tf.constant(TABLE))
