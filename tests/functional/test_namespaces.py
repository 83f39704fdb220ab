"""NumPy and TensorFlow compute the same results from the same equations."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_topiccells.backend import numpy_namespace, tensorflow_namespace
from keras_topiccells.functional import attention, penalties
from tests.functional import cases
from tests.functional.cases import BATCH, CASES, STEPS, TOPIC_MASK, WIDTH, draw_array
from tests.zoo import assert_close


def assert_namespaces_agree(function, *arrays):
    tensors = tf.nest.map_structure(tf.constant, arrays)
    assert_close(function(tensorflow_namespace, *tensors), function(numpy_namespace, *arrays))


@pytest.mark.parametrize("kind", CASES)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_recurrences_agree(kind, seed):
    rng = np.random.default_rng(seed)
    create_recurrence, arrays, _ = CASES[kind](rng)
    assert_namespaces_agree(
        lambda xp, arrays, inputs: cases.run_recurrence(xp, create_recurrence(xp, *arrays), inputs),
        arrays,
        draw_array(rng, BATCH, STEPS, WIDTH),
    )


@given(seed=st.integers(0, 2**32))
def test_penalties_and_average_state_agree(seed):
    rng = np.random.default_rng(seed)
    final, trace = draw_array(rng, BATCH, 4), draw_array(rng, BATCH, 3, 4)
    assert_namespaces_agree(penalties.compute_semantic_cost, final, trace, TOPIC_MASK)
    assert_namespaces_agree(penalties.compute_attention_sum_cost, final, trace, TOPIC_MASK)
    assert_namespaces_agree(
        lambda *arguments: attention.compute_average_state(*arguments, part_count=2),
        cases.draw_weights(rng, {"kernel": (4, 6), "bias": (6,)}),
        trace * TOPIC_MASK[:, :, None],
        TOPIC_MASK,
    )
