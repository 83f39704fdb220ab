import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_topiccells as ktc
from keras_topiccells.cells.dropout import create_dropout_mask
from tests import references, zoo
from tests.zoo import assert_close, keras


@pytest.mark.parametrize("kind", ["elman", "indrnn"])
def test_ungated_cell_equals_reference(kind):
    cell, batch = zoo.create_cell(kind), zoo.Batch()
    output, h = zoo.create_keras_rnn(cell)(batch.x)
    for row, x in enumerate(batch.x.numpy()):
        assert_close(
            (output[row], h[row]),
            references.run_sequence(
                getattr(references, f"create_{kind}_step")(cell), x, np.zeros(4)
            ),
        )


@pytest.mark.parametrize("options", [{}, {"use_bias": True, "feed_action": True}])
def test_sclstm_equals_reference_and_preserves_action(options):
    cell, batch = zoo.create_cell("sclstm", **options), zoo.Batch()
    output, h, c, d = zoo.create_keras_rnn(cell)(batch.x, initial_state=batch.create_state(cell))
    step = references.create_lstm_step(cell)
    for row, action in enumerate(batch.action.numpy()):
        expected = references.run_sequence(
            lambda x, state, d=action: step(x, state, d), batch.x[row].numpy(), (np.zeros(4),) * 2
        )
        assert_close((output[row], h[row], c[row]), expected)
    assert_close(d, batch.action)


def test_elman_matches_test_vector():
    ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
    output = ktc.ElmanRNN(2, 2, return_sequences=True, **ones)(
        np.array([[[1.0, 1], [1, 1], [2, 2]]])
    )
    assert_close(output[0], np.repeat([[1.928055], [1.998451], [1.999975]], 2, axis=1))


@pytest.mark.parametrize(
    "u, bounds",
    [([-3, -2, 1, 3], (0, None)), ([-5, -2, 0.1, 5], (1, 3))],
)
def test_indrnn_matches_test_vectors(u, bounds):
    cell = ktc.IndRNNCell(4, "linear", *bounds, kernel_initializer="ones")
    cell.build((None, 4))
    cell.recurrent_kernel.assign(u)
    output, _ = cell(tf.constant([[1.0, 0, 0, 0]]), [tf.fill([1, 4], 2.0)])
    assert_close(output[0], np.array([-5, -3, 3, 7]))


def create_bounded_cell():
    cell = ktc.IndRNNCell(5, "linear", recurrent_min=0.5, recurrent_max=1.1)
    cell.build((None, 1))
    cell.recurrent_kernel.assign([-3, -0.1, 0, 0.1, 3])
    return cell


def apply_gradient_step(cell, sign, learning_rate):
    with tf.GradientTape() as tape:
        loss = sign * tf.reduce_sum(cell(tf.zeros([1, 1]), [tf.ones([1, 5])])[0])
    u = cell.recurrent_kernel
    keras.optimizers.SGD(learning_rate).apply_gradients([(tape.gradient(loss, u), u)])
    return u.numpy()


def test_indrnn_update_keeps_weights_within_bounds():
    cell = create_bounded_cell()
    assert_close(apply_gradient_step(cell, 1, 0.0), np.array([-1.1, -0.5, 0.5, 0.5, 1.1]))
    assert_close(apply_gradient_step(cell, 1, 0.1), np.array([-1.1, -0.6, 0.5, 0.5, 1.0]))
    assert_close(apply_gradient_step(cell, -1, 0.1), np.array([-1.0, -0.5, 0.6, 0.6, 1.1]))


def test_indrnn_clips_loaded_weights(tmp_path):
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.RNN(create_bounded_cell())])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras").layers[0].cell
    assert_close(loaded.recurrent_kernel.numpy(), np.array([-1.1, -0.5, 0.5, 0.5, 1.1]))


@given(length=st.integers(1, 10_000), magnitude=st.floats(1.5, 10), last=st.booleans())
def test_indrnn_for_length_bounds_gradient(length, magnitude, last):
    cell = ktc.IndRNNCell.for_length(50, length, magnitude, last_step_only=last)
    cell.build((None, 1))
    growth = references.read_weight(cell.recurrent_kernel) ** length
    assert growth.max() <= magnitude * 1.002
    assert growth.min() >= (0.998 / magnitude if last else 0)


def test_regularizer_and_constraint_apply_to_every_kernel():
    cell = zoo.create_cell(
        "sclstm", kernel_regularizer=keras.regularizers.L1(1.0), kernel_constraint="non_neg"
    )
    kernels = [cell.kernel, cell.action_kernel]
    assert_close(
        tf.add_n(cell.losses), sum(abs(references.read_weight(each)).sum() for each in kernels)
    )
    assert all(each.constraint is not None for each in kernels)


def test_kernels_have_different_initial_values():
    cell = ktc.ElmanCell(4, output_units=4)
    cell.build((None, 4))
    assert not np.allclose(cell.kernel.numpy(), cell.output_kernel.numpy())


def test_indrnn_applies_user_constraint_before_bounds():
    cell = ktc.IndRNNCell(2, recurrent_min=0.5, recurrent_constraint="non_neg")
    cell.build((None, 1))
    assert_close(cell.recurrent_kernel.constraint(tf.constant([-0.8, 3])), np.array([0.5, 1]))


def test_dropout_mask_uses_provided_random_source():
    generator, reference = (tf.random.Generator.from_seed(1) for _ in range(2))
    mask = create_dropout_mask([4, 50], 0.2, tf.float32, uniform=generator.uniform)
    assert_close(mask, np.where(reference.uniform([4, 50]) < 0.2, 0, 1.25))


def test_cells_subclass_keras_base_class():
    base = getattr(keras.layers, "AbstractRNNCell", keras.layers.Layer)
    assert all(isinstance(create(), base) for create in zoo.KINDS.values())


@pytest.mark.parametrize("kind", ["sclstm", "action", "tat", "mta"])
def test_default_state_warning_names_initial_state(kind):
    with pytest.warns(UserWarning, match=r"initial_state\("):
        zoo.create_keras_rnn(zoo.create_cell(kind))(zoo.Batch().x)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ktc.ElmanCell(0), ValueError, "`units`.*got 0"),
        (lambda: ktc.ElmanCell(4, output_units=2.5), TypeError, "`output_units`.*2.5"),
        (lambda: ktc.SCLSTMCell(4, -1), ValueError, "`action_size`.*-1"),
        (lambda: ktc.SCLSTMCell(4, 2, dropout=1), ValueError, "`dropout`.*below 1, got 1"),
        (lambda: ktc.IndRNNCell(4, recurrent_min=2), ValueError, "`recurrent_min`.*Lower"),
        (lambda: ktc.IndRNNCell(4, recurrent_max=float("nan")), ValueError, "`recurrent_max`"),
        (lambda: ktc.IndRNNCell.for_length(4, 0), ValueError, "`length`.*got 0"),
        (lambda: ktc.ElmanCell(4).build((None, None)), ValueError, "known size"),
        (
            lambda: zoo.create_sclstm().initial_state(tf.ones([2, 3])),
            ValueError,
            r"action_size=5.*\[2, 3",
        ),
        (
            lambda: zoo.create_sclstm().initial_state(tf.ones([5])),
            ValueError,
            "`action` must have shape",
        ),
        (
            lambda: zoo.create_sclstm()(tf.ones([2, 3]), [tf.ones([2, 4])]),
            ValueError,
            "initial_state",
        ),
    ],
)
def test_invalid_argument_error_names_parameter(call, error, message):
    with pytest.raises(error, match=message):
        call()
