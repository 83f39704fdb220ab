"""The layers' Keras interface: masks, state, Bidirectional, precision and invalid arguments."""

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests import zoo
from tests.zoo import assert_close, keras, layers

LAYER_NAMES = ["ElmanRNN", "IndRNN", "SCLSTM", "MTALSTM"]


def get_inputs(name, x, batch):
    condition = {"SCLSTM": [batch.action], "MTALSTM": [batch.topics, batch.length]}.get(name)
    return (x, *condition) if condition else x


@pytest.mark.parametrize("name", LAYER_NAMES)
def test_named_layer_matches_its_cell_in_keras_rnn(name):
    layer, batch = getattr(ktc, name)(4, return_sequences=True, return_state=True), zoo.Batch()
    batch.topic_mask = None
    actual = layer(get_inputs(name, batch.x, batch), mask=batch.mask)
    assert_close(
        actual,
        zoo.create_keras_rnn(layer.cell)(
            batch.x, initial_state=batch.create_state(layer.cell), mask=batch.mask
        ),
    )


@pytest.mark.parametrize("layer_name", ["FusedRNN", "SCLSTM", "MTALSTM", "Bidirectional"])
def test_implicit_mask_is_used_and_propagated(layer_name):
    ids, topic_ids = (keras.Input((None,), dtype="int32") for _ in range(2))
    embedding = layers.Embedding(9, 2, "random_normal", mask_zero=True)
    x, topics = embedding(ids), embedding(topic_ids)
    action = layers.GlobalAveragePooling1D()(topics)
    if layer_name == "FusedRNN":
        cell = zoo.KINDS["mta"]()
        y = ktc.FusedRNN(cell, return_sequences=True)(x, initial_state=cell.initial_state(topics))
    elif layer_name == "Bidirectional":
        y = layers.Bidirectional(ktc.SCLSTM(4))((x, action))
    else:
        y = getattr(ktc, layer_name)(4, return_sequences=True)(
            [x, action if layer_name == "SCLSTM" else topics]
        )
    y = y if layer_name == "Bidirectional" else layers.GlobalAveragePooling1D()(y)
    model = zoo.randomize_weights(keras.Model([ids, topic_ids], y))
    unpadded = model([np.array([[3, 1, 4]]), np.array([[5, 2]])])
    padded = [np.array([[0, 0, 3, 1, 4], [3, 1, 4, 0, 0]]), np.array([[5, 2, 0], [0, 2, 5]])]
    assert_close(model.predict(padded, verbose=0), np.repeat(unpadded, 2, axis=0))


def test_bidirectional_matches_keras_with_separate_weights():
    options, batch = {"return_sequences": True, "return_state": True}, zoo.Batch()
    x, initial_state = keras.Input((None, 3)), [keras.Input((4,)) for _ in range(2)]
    mask = keras.Input((None,), dtype="bool")
    fused_model, keras_model = (
        keras.Model(
            [x, mask, *initial_state],
            layers.Bidirectional(each)(x, initial_state=initial_state, mask=mask),
        )
        for each in (ktc.ElmanRNN(4, **options), layers.SimpleRNN(4, **options))
    )
    keras_model.set_weights(zoo.randomize_weights(fused_model).get_weights())
    data = [batch.x, batch.mask, batch.action[:, :4], -batch.action[:, 1:]]
    assert_close(fused_model(data), keras_model(data))


@pytest.mark.parametrize("name", LAYER_NAMES)
def test_stateful_chunks_match_whole_sequence_after_reset(name):
    layer, batch = getattr(ktc, name)(4, return_sequences=True, stateful=True), zoo.Batch()
    expected = layer(get_inputs(name, batch.x, batch))
    layer.reset_state()
    chunks = [layer(get_inputs(name, x, batch)) for x in (batch.x[:, :2], batch.x[:, 2:])]
    assert_close(tf.concat(chunks, axis=1), expected)
    assert len(layer.weights) == len(layer.cell.weights)


def test_stateful_layer_resumes_condition_unless_state_is_passed():
    cell, batch = zoo.create_cell("mta"), zoo.Batch()
    layer = ktc.FusedRNN(cell, stateful=True)
    expected = layer(batch.x, batch.create_state(cell))
    layer(batch.x[:, :2], batch.create_state(cell))
    assert_close(layer(batch.x[:, 2:]), expected)
    assert_close(layer.states[0], expected)
    layer.reset_states()
    with pytest.raises(ValueError, match="needs a condition"):
        layer(batch.x)


def test_stateful_model_keeps_state_between_predictions():
    layer, x = ktc.IndRNN(4, stateful=True), zoo.Batch().x
    model = keras.Sequential([keras.Input((None, 3), batch_size=5), layer])
    expected = model.predict_on_batch(x)
    layer.reset_state()
    model.predict_on_batch(x[:, :2])
    assert_close(model.predict_on_batch(x[:, 2:]), expected)


def test_stateful_functional_model_reads_initial_state_only_after_reset():
    cell, batch = zoo.create_cell("action"), zoo.Batch()
    layer = ktc.FusedRNN(cell, stateful=True)
    x, action = keras.Input((None, 3), batch_size=5), keras.Input((5,), batch_size=5)
    model = keras.Model([x, action], layer(x, cell.initial_state(action)))
    expected = model([batch.x, batch.action])
    layer.reset_state()
    model([batch.x[:, :2], batch.action])
    assert_close(model([batch.x[:, 2:], batch.action]), expected)


def test_smaller_last_batch_error_names_batch_size():
    layer = ktc.IndRNN(4, stateful=True, use_xla=False)
    model = keras.Sequential([keras.Input((6, 3), batch_size=4), layer])
    with pytest.raises(tf.errors.InvalidArgumentError, match="state of 4 sequences"):
        model.predict(zoo.Batch().x, batch_size=4, verbose=0)


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda **kw: ktc.IndRNN(3, **kw),
        lambda **kw: ktc.DeepIndRNN(3, 1, **kw),
        lambda **kw: ktc.TopicAverage([3], **kw),
        lambda **kw: layers.RNN(zoo.create_mta(layers.GRUCell(3), **kw)),
        lambda **kw: ktc.EncoderDecoder(layers.GRUCell(3), layers.GRUCell(2), 9, 9, steps=2, **kw),
    ],
)
def test_trainable_false_freezes_all_sublayers(create_layer):
    for trainable in (False, True):
        owner = layers.Layer()
        owner.inner = create_layer(trainable=trainable)
        owner.inner.build((None, 6, 3))
        assert owner.weights and bool(owner.trainable_weights) == trainable


def test_frozen_gate_and_attention_keep_cell_trainable():
    cell, gate = zoo.create_sclstm(), ktc.ReadingGate(5, trainable=False)
    attention = ktc.TopicAttention(3, trainable=False)
    wrapper = zoo.build_cell(zoo.create_mta(ktc.ActionWrapper(cell, gate), attention=attention))
    assert list(map(id, wrapper.trainable_weights)) == list(map(id, cell.weights))


def test_documented_arguments_are_positional():
    gate, attention = ktc.ReadingGate(5), ktc.TopicAttention(3)
    sclstm, mta = ktc.SCLSTM(4, gate, 0.25), ktc.MTALSTM(4, attention, 7)
    sclstm([keras.Input((6, 3)), keras.Input((5,))]), mta([keras.Input((6, 3))] * 2)
    assert sclstm.cell.gate is gate and sclstm.cell.alpha == (0.25,)
    assert mta.cell.attention is attention and mta.cell.max_topics == 7
    assert ktc.IndRNN(4, "tanh").cell.activation is keras.activations.tanh


def test_named_layer_accepts_encoder_state_or_complete_state():
    layer, batch = ktc.SCLSTM(4, return_state=True), zoo.Batch()
    encoded = [batch.action[:, :4], -batch.action[:, 1:]]
    expected = layer([batch.x, batch.action], initial_state=encoded)
    assert_close(expected, layer(batch.x, initial_state=[*encoded, batch.action]))


def test_functional_model_returns_traces():
    x, topics, batch = keras.Input((None, 3)), keras.Input((3, 2)), zoo.Batch()
    _, traces = ktc.MTALSTM(4, return_traces=True)([x, topics])
    assert tuple(traces["attention"].shape) == (None, None, 5)
    attention = keras.Model([x, topics], traces["attention"])([batch.x, batch.topics])
    assert_close(tf.reduce_sum(attention, axis=2), np.ones((5, 6)))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_matches_float32(policy):
    batch, actual = zoo.Batch(), []
    for dtype in (policy, "float32"):
        cell, top = (
            zoo.create_cell("mta action", dtype=dtype),
            ktc.IndRNN(3, activation="tanh", dtype=dtype),
        )
        top.build((None, None, 4))
        layer = ktc.FusedRNN(cell, return_sequences=True)
        with tf.GradientTape() as tape:
            output = zoo.randomize_weights(top)(
                layer(batch.x, batch.create_state(cell), mask=batch.mask)
            )
        assert output.dtype == dtype.removeprefix("mixed_")
        actual.append(
            [output, tape.gradient(output, cell.trainable_weights + top.trainable_weights)]
        )
    assert_close(*actual, 0.1)


def test_cell_list_keeps_dtype():
    layer = ktc.FusedRNN([ktc.IndRNNCell(1, dtype="float64") for _ in range(2)], return_state=True)
    layer.build((None, None, 1))
    layer.set_weights([np.ones(weight.shape) for weight in layer.weights])
    initial_state = [np.full((1, 1), 1 + 1e-12), np.zeros((1, 1))]
    assert_close(layer(np.zeros((1, 1, 1)), initial_state)[1], np.full((1, 1), 2 + 1e-12), 1e-14)


X, ACTION, TOPICS = tf.ones([2, 6, 3]), tf.ones([2, 5]), tf.ones([2, 3, 2])


def call_layer_twice(layer, first, second):
    layer(first)
    layer(second)


@pytest.mark.parametrize(
    "invalid_call, error, message",
    [
        (lambda: ktc.FusedRNN(layers.Dense(3)), TypeError, "`cell` must be a Keras cell"),
        (lambda: ktc.FusedRNN(zoo.KINDS["mta"]())(X), ValueError, r"initial_state\(topics"),
        (
            lambda: ktc.FusedRNN(zoo.create_sclstm())(keras.Input((6, 3))),
            ValueError,
            "needs a condition",
        ),
        (
            lambda: ktc.FusedRNN(zoo.create_sclstm())(X, [ACTION]),
            ValueError,
            "`initial_state`.*Make it",
        ),
        (lambda: ktc.IndRNN(4)(X, [tf.ones([1, 4])]), ValueError, r"\(2, 4\), got \(1, 4\)"),
        (lambda: ktc.SCLSTM(4)(X), ValueError, r"`\[x, action\]`"),
        (lambda: ktc.SCLSTM(4)([X, TOPICS]), ValueError, "`action` must have shape"),
        (lambda: ktc.SCLSTM(4)([X, ACTION], [ACTION]), ValueError, r"must be \[h, c\]"),
        (lambda: ktc.SCLSTM(4, action_size=2)([X, ACTION]), ValueError, "action_size=2"),
        (lambda: ktc.SCLSTM(4, alpha=-1), ValueError, "`alpha`.*-1"),
        (lambda: ktc.MTALSTM(4, dropout=2), ValueError, "`dropout`.*2"),
        (lambda: ktc.MTALSTM(4, max_topics=2)([X, TOPICS]), ValueError, "`max_topics` is 2"),
        (lambda: ktc.MTALSTM(4)([X, tf.ones([2, 3], "int32")]), TypeError, "Embedding"),
        (lambda: ktc.IndRNN(4)(ACTION), ValueError, r"\[batch, time, features\], got \[2, 5\]"),
        (lambda: ktc.IndRNN(4)(tf.ones([2, 6, 3], "int32")), TypeError, "int32"),
        (lambda: ktc.IndRNN(4)(X, mask=np.ones((2, 5))), ValueError, "`mask`.*time=6"),
        (lambda: ktc.IndRNN(4, stateful=True)(keras.Input((6, 3))), ValueError, "batch size"),
        (lambda: ktc.IndRNN(4, penalty=1.0).build(X.shape), ValueError, "`penalty`.*has none"),
        (lambda: ktc.ElmanRNN(4, use_xla="yes"), TypeError, "`use_xla`"),
        (
            lambda: call_layer_twice(ktc.IndRNN(4), X, X[:, :, :2]),
            ValueError,
            "width 3, got width 2",
        ),
        (
            lambda: call_layer_twice(ktc.IndRNN(4, stateful=True), X, X[:1]),
            ValueError,
            "state of 2",
        ),
    ],
)
def test_invalid_argument_error_names_parameter(invalid_call, error, message):
    with pytest.raises(error, match=message):
        invalid_call()
