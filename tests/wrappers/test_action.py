import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests import references, zoo
from tests.zoo import assert_close, keras, layers

WRAPPERS = {
    "one layer": zoo.KINDS["action"],
    "deep, with the authors' options": zoo.KINDS["deep action"],
    "stack without skip connections": lambda: ktc.ActionWrapper(
        layers.StackedRNNCells([zoo.create_sclstm(2), zoo.create_sclstm()]), skip_connections=False
    ),
    "user-provided parts": lambda: ktc.ActionWrapper(
        zoo.create_sclstm(),
        ktc.ReadingGate(5, tf.Variable(tf.ones([3, 5])), layers.Dense(5)),
        alpha=1,
    ),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_action_wrapper_equals_reference(kind):
    cell, batch = zoo.build_cell(WRAPPERS[kind]()), zoo.Batch()
    actual = zoo.create_keras_rnn(cell)(batch.x, initial_state=batch.create_state(cell))
    memory = [(np.zeros(size),) * 2 for size in cell.state_size[:-1:2]]
    for row, (x, action) in enumerate(zip(batch.x.numpy(), batch.action.numpy())):
        expected = references.run_sequence(references.create_action_step(cell), x, (memory, action))
        assert_close([each[row] for each in actual], expected)


def create_halving_cell():
    cell = ktc.ActionWrapper(ktc.SCLSTMCell(4, 2))
    cell.build((None, 3))
    for weight in cell.gate.weights:
        weight.assign(tf.zeros(weight.shape))
    return cell


PENALTY = 0.125 + 1e-4 * (100**0.5 + 100**0.25 + 100**0.125)


def test_penalty_has_gate_gradients_and_ignores_padding():
    cell, mask = create_halving_cell(), tf.constant([[False, True, True, True, False]])
    layer = ktc.FusedRNN(cell, return_state=True, return_traces=True)
    with tf.GradientTape() as tape:
        _, *state, traces = layer(tf.ones([1, 5, 3]), cell.initial_state([[1, 0]]), mask=mask)
        penalty = cell.penalty(state, traces, mask)
    assert_close(traces["action"][0, :, 0], np.array([0, 0.5, 0.25, 0.125, 0]))
    assert_close(traces["gate"][0, 1:4], np.full((3, 2), 0.5))
    assert_close(penalty, np.array([PENALTY]))
    assert all(np.any(each) for each in tape.gradient(penalty, cell.gate.trainable_weights))


@pytest.mark.parametrize(
    "mode", [{"run_eagerly": True}, {"jit_compile": False}, {"jit_compile": True}]
)
def test_fit_adds_and_logs_penalty(mode):
    cell, x, action = create_halving_cell(), keras.Input((None, 3)), keras.Input((2,))
    layer = ktc.FusedRNN(cell, penalty=2.0, name="reader")
    model = keras.Model([x, action], layer(layers.Masking()(x), cell.initial_state(action)))
    model.compile("sgd", lambda _, output: 0 * output, **mode)
    inputs = [np.array([[[1.0] * 3] * 3 + [[0.0] * 3]]), np.array([[1.0, 0.0]])]
    logs = model.fit(inputs, np.zeros((1, 4)), epochs=2, verbose=0).history
    assert_close([logs["loss"][0], logs["reader_penalty"][0]], [2 * PENALTY, PENALTY])
    assert logs["reader_penalty"][1] < PENALTY


def test_semantic_cost_matches_known_values():
    spent = [[[1.0, 1.0]]]
    assert_close(ktc.semantic_cost([[0.0, 0.0]], spent), np.array([1.0]))
    assert_close(ktc.semantic_cost([[0.0, 0.0]], spent, per_feature=True), np.array([0.02]))
    assert np.isfinite(ktc.semantic_cost(tf.zeros([1, 500]), tf.ones([1, 1, 500])))


def test_shared_gate_weights_are_trained_and_counted_once():
    w_wr, cell = tf.Variable(tf.ones([3, 5])), zoo.create_sclstm()
    gate = ktc.ReadingGate(5, w_wr=w_wr)
    wrappers = [ktc.ActionWrapper(cell, gate), ktc.ActionWrapper(cell, gate)]
    wrappers.append(ktc.ActionWrapper(cell, ktc.ReadingGate(5, w_wr, gate.w_hr)))
    x, action, batch = keras.Input((None, 3)), keras.Input((5,)), zoo.Batch()
    outputs = [layers.RNN(each)(x, initial_state=each.initial_state(action)) for each in wrappers]
    model = keras.Model([x, action], layers.Concatenate()(outputs))
    assert len(model.trainable_weights) == 5
    zoo.randomize_weights(model).compile("sgd", "mse")
    initial_w_wr = w_wr.numpy()
    model.train_on_batch([batch.x, batch.action], tf.ones([5, 12]))
    assert not np.any(w_wr.numpy() == initial_w_wr)
    first, *others = tf.split(model([batch.x, batch.action]), 3, axis=1)
    assert_close(others, [first, first])


def test_initial_state_contains_inner_state():
    cell, h, c = zoo.create_cell("action"), tf.fill([1, 4], 0.3), tf.fill([1, 4], -0.7)
    assert_close(cell.initial_state(tf.ones([1, 5]), inner_state=[h, c]), [h, c, tf.ones([1, 5])])


def build_gate_with_other_width():
    gate = zoo.create_cell("action").gate
    ktc.ActionWrapper(zoo.create_sclstm(7), gate).build((None, 3))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ktc.ActionWrapper(layers.LSTMCell(4)), TypeError, "must be an SCLSTMCell"),
        (
            lambda: ktc.ActionWrapper([zoo.create_sclstm(), layers.GRUCell(4)]),
            TypeError,
            "SCLSTMCell",
        ),
        (
            lambda: ktc.ActionWrapper(zoo.create_sclstm(), ktc.ReadingGate(2)),
            ValueError,
            r"\[5, 2\]",
        ),
        (lambda: ktc.ActionWrapper(zoo.create_sclstm(), 0.5), TypeError, "`gate`.*0.5"),
        (lambda: ktc.ActionWrapper(zoo.create_sclstm(), alpha=[1, 2]), ValueError, "`alpha`"),
        (lambda: ktc.ReadingGate(5, np.ones((3, 5))), TypeError, "(?s)`w_wr`.*tf.Variable"),
        (lambda: ktc.ReadingGate(5, layers.Dense(5, "relu")), TypeError, "without activation"),
        (lambda: ktc.ReadingGate(5, held=5), ValueError, "`held`.*got 5"),
        (build_gate_with_other_width, ValueError, r"`w_hr` must map width 7.*\[4, 5\]"),
    ],
)
def test_invalid_argument_error_names_parameter(call, error, message):
    with pytest.raises(error, match=message):
        call()
