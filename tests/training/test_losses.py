import math

import numpy as np
import pytest
import tensorflow as tf

from keras_topiccells.training.losses import sample_candidates, sum_token_losses


def compute_losses(logits, targets):
    indices = np.flatnonzero(targets).astype(np.int32)
    rows = tf.gather(tf.reshape(logits, [targets.size, -1]), indices)
    return sum_token_losses(rows, tf.constant(targets), tf.constant(indices))


@pytest.mark.parametrize("padded_length", [5, 50])
def test_uniform_logits_give_log_vocabulary_size_per_token(padded_length):
    targets = np.zeros((2, padded_length), np.int32)
    targets[0, :4], targets[1, :2] = 7, 3
    losses = compute_losses(tf.zeros([2, padded_length, 10]), targets)
    np.testing.assert_allclose(losses, [4 * math.log(10), 2 * math.log(10)], rtol=1e-6)


def test_losses_and_gradient_are_exact_when_probability_underflows():
    logits = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
    logits[0, 1, 4], logits[1, 0] = -1000, logits[1, 0] + 200
    targets, weights = np.array([[3, 4, 2], [2, 0, 0]], np.int32), np.float32([2, -3])
    with tf.GradientTape() as tape:
        tape.watch(tensor := tf.constant(logits))
        losses = compute_losses(tensor, targets)
        total = tf.reduce_sum(weights * losses)
    log_probs = logits - np.logaddexp.reduce(logits.astype(float), axis=2, keepdims=True)
    one_hot, mask = np.eye(5)[targets], (targets != 0)[:, :, None]
    np.testing.assert_allclose(losses, -(log_probs * one_hot * mask).sum(axis=(1, 2)), rtol=1e-5)
    gradient = weights[:, None, None] * mask * (np.exp(log_probs) - one_hot)
    np.testing.assert_allclose(tape.gradient(total, tensor), gradient, atol=1e-5)


def test_sampled_softmax_includes_required_ids_and_is_unbiased():
    required, totals, random = tf.constant([[0, 2999, 1500]]), [], tf.random.Generator.from_seed(0)
    for _ in range(30):
        ids, indices, corrections = sample_candidates(3000, [required], random)
        required_indices = tf.gather(indices, required)
        np.testing.assert_array_equal(tf.gather(ids, required_indices), required)
        np.testing.assert_array_equal(tf.gather(corrections, required_indices), 0)
        totals.append(np.exp(corrections).sum())
    assert len(ids) < 1000
    assert np.mean(totals) == pytest.approx(3000, rel=0.03)
