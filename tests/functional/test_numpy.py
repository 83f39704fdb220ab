"""The equations on NumPy, compared with the references. These tests run without TensorFlow."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from keras_topiccells.backend import numpy_namespace as xp
from keras_topiccells.functional import attention, penalties
from tests import references
from tests.functional import cases
from tests.functional.cases import BATCH, CASES, STEPS, TOPIC_MASK, WIDTH, draw_array


def run_case(kind, seed=0):
    rng = np.random.default_rng(seed)
    create_recurrence, arrays, create_reference = CASES[kind](rng)
    inputs = draw_array(rng, BATCH, STEPS, WIDTH)
    results = cases.run_recurrence(xp, create_recurrence(xp, *arrays), inputs)
    return *results, inputs, create_reference


@pytest.mark.parametrize("kind", CASES)
@given(seed=st.integers(0, 2**32))
def test_recurrence_equals_reference_in_float32(kind, seed):
    outputs, state, traces, inputs, create_reference = run_case(kind, seed)
    assert {each.dtype.name for each in (outputs, *state, *traces.values())} == {"float32"}
    for row in range(BATCH):
        step, initial_state = create_reference(row)
        expected_outputs, expected_state = references.run_sequence(step, inputs[row], initial_state)
        actual_state = [part[row] for part in state]
        if "coverage" in traces:
            actual_state[-1] = actual_state[-1][TOPIC_MASK[row] > 0]
        assert_allclose(outputs[row], expected_outputs, atol=1e-5)
        for actual, expected in zip(actual_state, cases.flatten_nest(expected_state), strict=True):
            assert_allclose(actual, expected, atol=1e-5)


def test_gate_traces_describe_action_updates():
    _, state, traces, *_ = run_case("deep gate")
    action = traces["action"]
    assert_allclose(action[:, -1], state[-1])
    assert_allclose(action[:, 1:], traces["gate"][:, 1:] * action[:, :-1])
    assert_allclose(traces["spent"][:, 1:], -np.diff(action, axis=1))
    assert not traces["spent"][:, :, :2].any()


def test_attention_trace_is_distribution_over_valid_topics():
    _, state, traces, *_ = run_case("mta")
    assert_allclose(traces["attention"].sum(axis=2), 1, atol=1e-6)
    assert np.array_equal(traces["attention"].any(axis=1), TOPIC_MASK > 0)
    assert_allclose(traces["coverage"][:, -1], state[-1])


def test_average_state_ignores_padding():
    topics = np.array([[[1, 2], [3, 6], [0, 0]], [[0, 0]] * 3], np.float32)
    mask = np.array([[1, 1, 0], [0, 0, 0]], np.float32)
    weights = {"kernel": np.float32([[1, 0], [0, 10]]), "bias": np.float32([0.5, -1])}
    state = attention.compute_average_state(xp, weights, topics, mask, 2)
    assert [part.tolist() for part in state] == [[[2.5], [0.5]], [[39], [-1]]]
    assert state[0].dtype == np.float32


@pytest.mark.parametrize("per_feature, change_cost", [(False, 1.0), (True, 0.02)])
def test_semantic_cost_ignores_padding(per_feature, change_cost):
    action, spent = np.float32([[0.25, -0.5]]), np.float32([[[1, 1], [9, 9]]])
    mask = np.array([[True, False]])
    cost = penalties.compute_semantic_cost(xp, action, spent, mask, per_feature=per_feature)
    assert_allclose(cost, [0.75 + change_cost], rtol=1e-5)
    assert cost.dtype == np.float32


def test_attention_sum_cost_ignores_padding():
    budget, weights = np.float32([[2, 1]]), np.float32([[[0.5, 0.5], [1, 0]]])
    cost = penalties.compute_attention_sum_cost(xp, budget, weights, np.array([[1, 0]]))
    assert_allclose(cost, [0.1 * (1.5**2 + 0.5**2)], rtol=1e-6)


def test_functional_imports_no_framework():
    code = """
import sys
from keras_topiccells.functional import attention, lstm, penalties, simple
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
