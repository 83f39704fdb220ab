import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_topiccells as ktc
from tests.references import read_weight
from tests.zoo import UNITS, WIDTH, Batch, assert_close, keras, randomize_weights


def create_elman_layer(bptt_steps, **kwargs):
    layer = ktc.ElmanRNN(UNITS, bptt_steps=bptt_steps, **kwargs)
    layer.build((None, None, WIDTH))
    return randomize_weights(layer)


def compute_reference(cell, x, initial_h, mask, d_output, bptt_steps):
    """Return the outputs and gradients in NumPy, backpropagating each output separately."""
    u, w, b, v, b_o = map(read_weight, cell.trainable_weights)
    gradients = d_x, d_start, d_u, d_w, d_b, d_v, d_b_o = [
        np.zeros(each.shape) for each in (x, initial_h, u, w, b, v, b_o)
    ]
    outputs = np.zeros(d_output.shape)
    for row in range(len(x)):
        times, h = np.flatnonzero(mask[row]), [initial_h[row]]
        for n, t in enumerate(times):
            h.append(np.tanh(x[row, t] @ u + h[n] @ w + b))
            outputs[row, t] = h[-1] @ v + b_o
            d_v += np.outer(h[-1], d_output[row, t])
            d_b_o += d_output[row, t]
            d_h = v @ d_output[row, t]
            for m in range(n, -1, -1)[:bptt_steps]:
                d_z = d_h * (1 - h[m + 1] ** 2)
                d_x[row, times[m]] += u @ d_z
                d_u += np.outer(x[row, times[m]], d_z)
                d_w += np.outer(h[m], d_z)
                d_b += d_z
                d_h = w @ d_z
                d_start[row] += d_h * (m == 0)
    return outputs, gradients


def assert_matches_numpy(layer, seed, steps, masked, compiled=False):
    batch, rng = Batch(steps=steps, seed=seed), np.random.default_rng(seed)
    mask = batch.mask if masked else None
    initial_h = tf.constant(rng.normal(size=(5, UNITS)), "float32")
    d_output = rng.normal(size=(5, steps, 2)).astype("float32")

    def compute_outputs_and_gradients(x, initial_h):
        with tf.GradientTape() as tape:
            tape.watch([x, initial_h])
            output = layer(x, initial_state=[initial_h], mask=mask)
        return output, tape.gradient(output, [x, initial_h, *layer.trainable_weights], d_output)

    valid = batch.mask.numpy() if masked else np.ones((5, steps), bool)
    expected = compute_reference(
        layer.cell, read_weight(batch.x), read_weight(initial_h), valid, d_output, layer.bptt_steps
    )
    assert_close(
        (
            tf.function(compute_outputs_and_gradients, jit_compile=True)
            if compiled
            else compute_outputs_and_gradients
        )(batch.x, initial_h),
        expected,
        1e-4,
    )


def create_layer_with_readout(bptt_steps):
    return create_elman_layer(
        bptt_steps, output_units=2, return_sequences=True, zero_output_for_mask=True
    )


@pytest.mark.parametrize("bptt_steps, masked", [(None, True), (1, False), (3, True), (50, True)])
def test_outputs_and_gradients_match_numpy(bptt_steps, masked):
    layer = create_layer_with_readout(bptt_steps)

    @given(st.integers(0, 1000), st.integers(1, 9))
    def check_random_batch(seed, steps):
        assert_matches_numpy(layer, seed, steps, masked)

    check_random_batch()


def test_truncation_works_inside_xla():
    assert_matches_numpy(create_layer_with_readout(3), seed=0, steps=7, masked=True, compiled=True)


@pytest.mark.parametrize(
    "step, expected", [(5, [0, 0, 0, 0.25, 0.5, 1]), (3, [0, 0.25, 0.5, 1, 0, 0])]
)
def test_gradient_propagates_exactly_three_timesteps(step, expected):
    layer = ktc.ElmanRNN(
        1, activation=None, use_bias=False, bptt_steps=3, return_sequences=True, name="linear"
    )
    x = tf.ones([1, 6, 1])
    layer.build(x.shape)
    layer.set_weights([np.ones((1, 1)), np.full((1, 1), 0.5)])
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = layer(x)
        selected = outputs[0, step, 0]
    assert_close(outputs[0, :, 0], 2 - 0.5 ** np.arange(6))
    assert_close(tape.gradient(selected, x)[0, :, 0], np.array(expected))


@pytest.mark.parametrize("options", [{}, {"return_sequences": True, "go_backwards": True}])
def test_truncation_keeps_forward_values(options):
    batch = Batch()
    initial_h = [tf.ones([5, UNITS])]
    full_layer, truncated_layer = (
        create_elman_layer(k, return_state=True, **options) for k in (None, 2)
    )
    assert_close(
        truncated_layer(batch.x, initial_h, mask=batch.mask),
        full_layer(batch.x, initial_h, mask=batch.mask),
    )


def test_bptt_steps_is_saved(tmp_path):
    keras.Sequential([keras.Input((None, WIDTH)), create_elman_layer(2)]).save(
        tmp_path / "model.keras"
    )
    assert keras.models.load_model(tmp_path / "model.keras").layers[0].bptt_steps == 2


@pytest.mark.parametrize("bptt_steps", [0, -1, 2.5, True])
def test_invalid_bptt_steps_error_names_value(bptt_steps):
    with pytest.raises((TypeError, ValueError), match=f"`bptt_steps`.*{bptt_steps}"):
        ktc.ElmanRNN(3, bptt_steps=bptt_steps)
