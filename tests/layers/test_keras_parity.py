"""State handling and arguments, with `keras.layers.RNN` of the installed Keras as the reference."""

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.backend.compat import KERAS_3
from tests import zoo
from tests.zoo import assert_close, keras, layers

BATCH = zoo.Batch()
X = BATCH.x
STATE = [np.random.default_rng(seed).normal(size=(5, 4)).astype("float32") for seed in range(2)]


def assert_same_structure(actual, expected):
    def get_signature(value):
        if isinstance(value, list | tuple):
            return [get_signature(each) for each in value]
        return tuple(value.shape), tf.as_dtype(value.dtype)

    assert get_signature(actual) == get_signature(expected)


def test_states_match_keras_after_reset_and_assignment():
    cell = zoo.build_cell(layers.LSTMCell(4))
    actual, expected = (
        zoo.create_fused_rnn(cell, stateful=True),
        zoo.create_keras_rnn(cell, stateful=True),
    )
    for layer in (actual, expected):
        layer(X)
        layer.reset_states()
    assert_close(actual.states, expected.states)
    for layer in (actual, expected):
        layer.states[1].assign(STATE[1])
    assert_close(actual(X), expected(X))

    reference = zoo.create_keras_rnn(cell)(X, initial_state=list(map(tf.constant, STATE)))
    actual.reset_states(STATE)
    assert_close(actual(X), reference)
    actual.states = [(keras.Variable if KERAS_3 else tf.Variable)(each) for each in STATE]
    assert_close(actual(X), reference)
    assert len(actual.weights) == len(cell.weights)


@pytest.mark.parametrize("name", ["SCLSTM", "DeepIndRNN"])
def test_restored_states_resume_sequence(name):
    options = {"return_sequences": True, "stateful": True}
    layer = ktc.SCLSTM(4, **options) if name == "SCLSTM" else ktc.DeepIndRNN(4, 1, **options)
    layer([X, BATCH.action] if name == "SCLSTM" else X)
    saved = [each.numpy() for each in layer.states]
    expected = layer(X)
    layer.reset_state()
    assert not any(np.any(each) for each in layer.states)
    layer.reset_states(saved)
    assert_close(layer(X), expected)


def test_bidirectional_resets_both_directions():
    layer = layers.Bidirectional(ktc.ElmanRNN(4, stateful=True))
    expected = layer(X)
    layer.reset_states()
    assert_close(layer(X), expected)


def test_invalid_states_raise_error_and_keep_state():
    layer = ktc.FusedRNN(layers.LSTMCell(4), stateful=True)
    with pytest.raises(ValueError, match="built layer with `stateful=True`"):
        layer.states = STATE
    layer.build(X.shape)
    with pytest.raises(ValueError, match=r"`states`.*got \[\(5, 4\), \(1, 4\)\]"):
        layer.reset_states([STATE[0], STATE[1][:1]])
    assert not np.any(layer.states[0])


@pytest.mark.parametrize("go_backwards, bptt_steps", [(False, None), (True, None), (False, 2)])
def test_zero_output_for_mask_applies_to_last_output(go_backwards, bptt_steps):
    options = {"zero_output_for_mask": True, "go_backwards": go_backwards, "return_state": True}
    layer = ktc.ElmanRNN(4, bptt_steps=bptt_steps, **options)
    assert_close(layer(X, mask=BATCH.mask), layers.RNN(layer.cell, **options)(X, mask=BATCH.mask))


def test_config_of_0_3_0_keeps_last_valid_output():
    config = ktc.ElmanRNN(4, zero_output_for_mask=True).get_config()
    assert ktc.ElmanRNN.from_config(config).zero_output_for_mask
    del config["unroll"]
    layer = ktc.ElmanRNN.from_config(config)
    assert_close(layer(X, mask=BATCH.mask), layers.RNN(layer.cell)(X, mask=BATCH.mask))


@pytest.mark.parametrize(
    "cell_types",
    [[layers.LSTMCell, layers.GRUCell, ktc.IndRNNCell], [layers.LSTMCell], [layers.GRUCell] * 2],
)
def test_stack_state_is_nested_as_in_keras(cell_types):
    cells = [cell_type(4) for cell_type in cell_types]
    layer, reference = zoo.create_fused_rnn(cells), zoo.create_keras_rnn(cells)
    actual, expected = layer(X), reference(X)
    assert_same_structure(actual, expected)
    assert_close(actual, expected)
    initial_state = [each[0] if len(each) == 1 else each for each in expected[1:]]
    actual, expected = (each(X, initial_state=initial_state) for each in (layer, reference))
    assert_same_structure(actual, expected)
    assert_close(actual, expected)

    inputs = keras.Input((6, 3), batch_size=5)
    layer, reference = (
        zoo.create_fused_rnn(cells, stateful=True),
        zoo.create_keras_rnn(cells, stateful=True),
    )
    layer = ktc.FusedRNN.from_config(layer.get_config())
    assert_same_structure(layer(inputs), reference(inputs))
    assert_same_structure(layer.states, reference.states)


def test_functional_model_returns_nested_state(tmp_path):
    inputs = keras.Input((None, 3))
    output, (h, c) = ktc.FusedRNN([layers.LSTMCell(4)], return_state=True)(inputs)
    model = keras.Model(inputs, [output, h, c])
    model.save(tmp_path / "model.keras")
    expected = layers.RNN(model.layers[1].cell, return_state=True)(X)
    assert_close(keras.models.load_model(tmp_path / "model.keras")(X), expected)


@pytest.mark.parametrize(
    "cell_dtype, layer_dtype", [("float32", "mixed_float16"), ("mixed_float16", "float32")]
)
def test_layer_dtype_may_differ_from_cell_dtype(cell_dtype, layer_dtype):
    cell = zoo.build_cell(layers.LSTMCell(4, dtype=cell_dtype))
    layer = zoo.create_fused_rnn(cell, dtype=layer_dtype, stateful=True)
    with tf.GradientTape() as tape:
        actual = layer(X)
    assert {each.dtype.name for each in actual} == {layer_dtype.removeprefix("mixed_")}
    assert all(np.any(each) for each in tape.gradient(actual, cell.trainable_weights))
    # Keras 2's own layer fails unless it has the cell's dtype.
    assert_close(
        actual, zoo.create_keras_rnn(cell, dtype=layer_dtype if KERAS_3 else cell_dtype)(X), 0.01
    )


def test_unroll_is_accepted_and_saved():
    layer = ktc.IndRNN.from_config(ktc.IndRNN(4, unroll=True).get_config())
    assert layer.unroll
    assert_close(layer(X), layers.RNN(layer.cell, unroll=True)(X))
