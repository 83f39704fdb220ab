"""`Decoder.from_step` on NumPy, without TensorFlow."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from keras_topiccells.decoding import Decoder, Item
from tests.decoding.scripted import END, create_random_table, create_state, run_scripted_step

TABLE = np.random.default_rng(0).normal(size=(7, 7)).astype(np.float32)


class Cache(NamedTuple):
    keys: np.ndarray
    unused: None = None


def run_cached_step(token_ids, state):
    """The logits depend on all previous tokens, through a cache that grows at each step."""
    keys = np.concatenate([state["cache"].keys, TABLE[token_ids][:, None]], axis=1)
    logits = np.sin(keys.sum(axis=1)) + state["bias"][0]
    return (
        logits,
        {**state, "cache": Cache(keys)},
        {"length": np.full([len(keys), 1], keys.shape[1])},
    )


def test_nested_growing_state_is_reordered_with_hypotheses():
    state = {"cache": Cache(np.zeros([2, 0, 7], np.float32)), "bias": [TABLE[:2]]}
    result = Decoder.from_step(run_cached_step).beam(state, 6, 4, 3, min_length=4, trace=True)
    for row, rank in np.ndindex(2, 3):
        ids = result.ids[row, rank, : result.lengths[row, rank]]
        logits = np.sin(TABLE[[1, *ids[:-1]]].cumsum(axis=0)) + TABLE[row]
        expected = logits[range(len(ids)), ids] - np.log(np.exp(logits).sum(axis=1))
        np.testing.assert_allclose(result.token_scores[row, rank, : len(ids)], expected, atol=1e-5)
        np.testing.assert_allclose(result.scores[row, rank], expected.sum(), atol=1e-4)
        assert result.traces["length"][row, rank, : len(ids), 0].tolist() == [
            *range(1, len(ids) + 1)
        ]
    assert [x.dtype.name for x in result[:4]] == ["int32", "int32", "float32", "bool"]


def test_search_does_not_modify_logits_or_state():
    logits = TABLE[:2].copy()
    logits.flags.writeable = False

    def run_step(token_ids, state):
        state.flags.writeable = False
        return state, state

    controls = {"banned": [0], "no_repeat_ngram": 1, "requirements": [[Item([4])], []]}
    assert Decoder.from_step(run_step).beam(logits, 5, **controls).finished.all()


def test_decoder_supports_pickle_copy_and_threads():
    decoder, state = Decoder.from_step(run_scripted_step), create_state(create_random_table(0))
    decoders = [decoder, pickle.loads(pickle.dumps(decoder)), copy.deepcopy(decoder)] * 4
    expected = decoder.sample(state, 8, seed=1, n=5).ids
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda each: each.sample(state, 8, seed=1, n=5), decoders):
            np.testing.assert_array_equal(result.ids, expected)


def test_numpy_state_does_not_import_tensorflow():
    program = """
import sys, numpy as np, keras_topiccells as ktc
decoder, state = ktc.Decoder.from_step(lambda _, x: (x, x)), np.zeros([1, 5])
decoder.beam(state, 4, requirements=[[ktc.Item([3])]], trace=True), decoder.sample(state, top_p=0.5)
assert not {"tensorflow", "keras"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("step", "state", "message"),
    [
        (TABLE, TABLE, "`step` must be a function"),
        (lambda _, x: x, TABLE, r"must return `\(logits, state\)`"),
        (lambda _, x: (x[:, None], x), TABLE, "`logits` must have shape"),
        (lambda _, x: (x[:, :END], x), TABLE, "`end_id` must be an integer from 0 to 1"),
        (lambda _, x: (x, x), [TABLE, TABLE[:2]], r"`state` must .* got \(7, 7\), \(2, 7\)"),
        (lambda _, x: (x, x), [TABLE, 0], "`state` must contain arrays"),
        (lambda _, x: (x, x), None, "`state` must contain arrays"),
    ],
)
def test_invalid_step_or_state_error_names_parameter(step, state, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Decoder.from_step(step).greedy(state)
