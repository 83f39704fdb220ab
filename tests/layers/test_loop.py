"""The outputs and gradients of the fused loop match those of `keras.layers.RNN`."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_topiccells as ktc
from tests import zoo
from tests.zoo import assert_close, layers


def compute_loss(results):
    """Return a scalar with a different gradient for each element of `results`."""
    flat = tf.concat([tf.reshape(each, [-1]) for each in tf.nest.flatten(results)], 0)
    return tf.reduce_sum(tf.sin(flat + tf.cast(tf.range(tf.size(flat)) % 7, flat.dtype)))


def compute_outputs_and_gradients(layer, batch, masked=True, **options):
    sources = [batch.x, batch.action, batch.topics]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        mask = batch.mask if masked else None
        results = layer(batch.x, initial_state=batch.create_state(layer.cell), mask=mask, **options)
        loss = compute_loss(results)
    sources += layer.cell.trainable_weights
    return results, tape.gradient(loss, sources, unconnected_gradients="zero")


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_fused_loop_matches_keras_rnn(kind):
    cell, batch = zoo.create_cell(kind), zoo.Batch(size=11)
    assert_close(
        compute_outputs_and_gradients(zoo.create_fused_rnn(cell), batch),
        compute_outputs_and_gradients(zoo.create_keras_rnn(cell), batch),
        1e-4,
    )


@pytest.mark.parametrize(
    "kind, size, masked", [("indrnn", 21, False), ("elman", 1, False), ("mta action", 20, True)]
)
def test_compiled_blocks_match_keras_rnn(kind, size, masked):
    # Several blocks, of which the last is short; shards that are equal, unequal and empty.
    cell, batch = (
        zoo.create_cell(kind, dtype="float64"),
        zoo.Batch(max(size, 2), 70, dtype="float64"),
    )
    batch.x = batch.x[:size]
    if masked:
        batch.mask &= tf.sequence_mask([70, 69, *range(2, size)])
    actual = compute_outputs_and_gradients(zoo.create_fused_rnn(cell, use_xla=True), batch, masked)
    assert_close(
        actual,
        compute_outputs_and_gradients(zoo.create_keras_rnn(cell, dtype="float64"), batch, masked),
        1e-9,
    )


@pytest.mark.parametrize("kind", ["deep action", "mta", "mta gru"])
def test_loop_inside_xla_matches_keras_rnn(kind):
    cell, batch = zoo.create_cell(kind), zoo.Batch()
    layer = zoo.create_fused_rnn(cell)
    compiled = tf.function(
        lambda: compute_outputs_and_gradients(layer, batch), jit_compile=True, autograph=False
    )
    assert_close(compiled(), compute_outputs_and_gradients(zoo.create_keras_rnn(cell), batch), 1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"go_backwards": True, "return_sequences": True, "zero_output_for_mask": True}],
)
def test_options_match_keras_rnn(options):
    cell, batch = zoo.create_cell("elman"), zoo.Batch()
    actual = compute_outputs_and_gradients(ktc.FusedRNN(cell, **options), batch)
    assert_close(actual, compute_outputs_and_gradients(layers.RNN(cell, **options), batch), 1e-4)


def test_inference_mode_has_correct_gradients():
    cell, batch = zoo.create_cell("mta"), zoo.Batch()
    actual = compute_outputs_and_gradients(zoo.create_fused_rnn(cell), batch, training=False)
    assert_close(actual, compute_outputs_and_gradients(zoo.create_keras_rnn(cell), batch), 1e-4)


def test_mixed_stack_matches_keras_rnn():
    cell = layers.StackedRNNCells([ktc.ElmanCell(3, 2), layers.LSTMCell(4), ktc.IndRNNCell(2)])
    layer, batch = ktc.FusedRNN(zoo.build_cell(cell), return_sequences=True), zoo.Batch()
    keras_layer = layers.RNN(cell, return_sequences=True)
    assert_close(layer(batch.x, mask=batch.mask), keras_layer(batch.x, mask=batch.mask))


@pytest.mark.parametrize("kind", ["elman", "indrnn", "deep action", "mta action"])
def test_gradients_match_finite_differences(kind):
    cell, batch = zoo.create_cell(kind, dtype="float64"), zoo.Batch(dtype="float64")
    if kind == "indrnn":  # a weight outside its bounds has a gradient, by design, but no effect
        cell.recurrent_kernel.assign([0.2, -0.5, 0.8, -0.3])
    batch.x, batch.action, batch.topics = map(tf.Variable, (batch.x, batch.action, batch.topics))
    variables = [batch.x, batch.action, batch.topics, *cell.trainable_weights]
    layer, rng = zoo.create_fused_rnn(cell, return_traces=True), np.random.default_rng(0)

    def compute_total_loss():
        _, *state, traces = results = layer(batch.x, batch.create_state(cell), mask=batch.mask)
        penalty = cell.penalty(state, traces, batch.mask)
        return compute_loss(results) + (0 if penalty is None else tf.reduce_sum(penalty))

    with tf.GradientTape() as tape:
        value = compute_total_loss()
    for variable, gradient in zip(variables, tape.gradient(value, variables, None, "zero")):
        initial, direction, losses = variable.numpy(), rng.normal(size=variable.shape), []
        for distance in (1e-6, -1e-6, 0):
            variable.assign(initial + distance * direction)
            losses.append(compute_total_loss())
        assert_close(tf.reduce_sum(gradient * direction), (losses[0] - losses[1]) / 2e-6, 1e-6)


def test_second_order_gradient_matches_keras_rnn():
    cell, batch = zoo.create_cell("elman"), zoo.Batch()

    def compute_second_gradient(layer):
        with tf.GradientTape() as tape:
            loss = compute_loss(compute_outputs_and_gradients(layer, batch)[1])
        return tape.gradient(loss, cell.trainable_weights)

    layer = zoo.create_fused_rnn(cell)
    actual = tf.function(lambda: compute_second_gradient(layer), autograph=False)()
    assert_close(actual, compute_second_gradient(zoo.create_keras_rnn(cell)), 1e-3)


@pytest.fixture(scope="module", name="shared_layer")
def create_shared_layer():
    return zoo.create_fused_rnn(
        zoo.create_cell("mta action"), zero_output_for_mask=True, use_xla=False
    )


@given(
    size=st.integers(2, 20),
    steps=st.integers(1, 80),
    density=st.floats(0, 1),
    seed=st.integers(0, 99),
)
def test_each_row_matches_its_unpadded_sequence(shared_layer, size, steps, density, seed):
    layer = shared_layer
    batch, rng = zoo.Batch(size, steps, seed), np.random.default_rng(seed)
    mask = rng.random((size, steps)) < density * rng.random((size, 1)) * 2
    x, initial = tf.where(mask[:, :, None], batch.x, np.nan), batch.create_state(layer.cell)
    with tf.GradientTape() as tape:
        output, *state = layer(x, initial, mask=mask)
    assert not output.numpy()[~mask].any()
    assert all(np.isfinite(d).all() for d in tape.gradient(output, layer.trainable_weights))
    row = seed % size
    unpadded = layer(x[row][mask[row]][None], [part[row : row + 1] for part in initial])
    assert_close(
        [output[row][mask[row]], *(part[row] for part in state)], [each[0] for each in unpadded]
    )


def test_eager_functions_and_dynamic_shapes_match_keras_rnn():
    cell, batch = zoo.create_cell("action"), zoo.Batch()
    layer = zoo.create_fused_rnn(cell)
    expected = compute_outputs_and_gradients(zoo.create_keras_rnn(cell), batch)
    tf.config.run_functions_eagerly(True)
    try:
        assert_close(compute_outputs_and_gradients(layer, batch), expected, 1e-4)
    finally:
        tf.config.run_functions_eagerly(False)
    run_layer = tf.function(
        lambda x, action, mask: layer(x, cell.initial_state(action), mask=mask),
        [tf.TensorSpec([None, None, 3]), tf.TensorSpec([None, 5]), tf.TensorSpec([None] * 2, bool)],
    )
    assert_close(run_layer(batch.x, batch.action, batch.mask), expected[0])


def test_dropout_uses_one_mask_per_sequence_in_both_passes():
    options = {"activation": "linear", "kernel_initializer": "identity", "recurrent_max": 0}
    layer, x = ktc.IndRNN(50, dropout=0.5, return_sequences=True, **options), tf.ones([2, 4, 50])
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = layer(x, training=True)
    assert set(np.unique(output)) == {0, 2}
    assert (output.numpy() == output.numpy()[:, :1]).all()
    assert (output[0] != output[1]).numpy().any()
    assert_close(tape.gradient(output, x), output)


class NoisyCell(ktc.FusableCell):
    """Its step draws random numbers, so the backward pass must not recompute it."""

    state_size = [3]

    def build_weights(self, input_size):
        pass

    def recurrence(self, state, training):
        def run_step(inputs, carry, context, weights):
            return ktc.Step(inputs[0] * tf.random.uniform(tf.shape(inputs[0])), carry)

        return ktc.Recurrence(run_step, carry=state)


def test_random_step_gradient_uses_forward_samples():
    x = tf.ones([2, 4, 3])
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = ktc.FusedRNN(NoisyCell(), return_sequences=True)(x)
    assert_close(tape.gradient(output, x), output)
