"""Keras features on the wrappers' parts: quantization, LoRA, constraints and regularizers."""

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests import zoo
from tests.zoo import assert_close, keras, layers

requires_quantization = pytest.mark.skipif(
    not hasattr(keras.Model, "quantize"), reason="Keras 2 has no quantization or LoRA"
)


def build_model(cell, rnn_class=ktc.FusedRNN, **options):
    """Return a model of `cell`, and inputs for it."""
    batch, is_action = zoo.Batch(), isinstance(cell, ktc.ActionWrapper)
    arrays = [batch.x, batch.action if is_action else batch.topics]
    x, condition = (keras.Input(array.shape[1:]) for array in arrays)
    output = rnn_class(cell, **options)(x, initial_state=cell.initial_state(condition))
    return zoo.randomize_weights(keras.Model([x, condition], output)), arrays


def get_dense_parts(cell):
    owner = cell.gate if isinstance(cell, ktc.ActionWrapper) else cell.attention
    parts = [getattr(owner, name) for name in owner.layer_arguments]
    return [part for part in parts if part is not None and part.built]


@requires_quantization
@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize(
    "kind, mode, lora",
    [
        ("mta", "int8", False),
        ("tat", "int8", False),
        ("deep action", "int8", True),
        ("mta", "int4", True),
        ("deep action", "int4", False),
        ("mta", "float8", False),
        ("mta", None, True),
    ],
)
def test_quantized_parts_equal_float_parts_with_same_outputs(kind, mode, lora, tmp_path):
    cell, reference_cell = zoo.KINDS[kind](), zoo.KINDS[kind]()
    (model, inputs), (reference, _) = build_model(cell), build_model(reference_cell)
    if mode:
        model.quantize(mode)
    for part, reference_part in zip(get_dense_parts(cell), get_dense_parts(reference_cell)):
        assert part.quantization_mode == mode
        if lora:
            part.enable_lora(2, b_initializer=keras.initializers.RandomNormal(0, 0.2, seed=0))
        if mode != "float8":
            # A least-squares fit to the layer's own outputs, on inputs that quantize exactly.
            rows = np.random.default_rng(0).choice(
                [-1.0, 1.0], (64, reference_part.kernel.shape[0])
            )
            outputs = part(rows) - part(0 * rows)
            reference_part.kernel.assign(np.linalg.lstsq(rows, outputs, rcond=None)[0])
    assert_close(model(inputs), reference(inputs), 1e-4)
    if not lora:  # Keras merges LoRA into the integer codes when it saves
        model.save(tmp_path / "model.keras")
        assert_close(
            keras.models.load_model(tmp_path / "model.keras")(inputs), reference(inputs), 1e-4
        )


@requires_quantization
@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantized_topic_average_reloads(tmp_path):
    inputs, topics = keras.Input((3, 2)), zoo.Batch().topics
    model = zoo.randomize_weights(keras.Model(inputs, ktc.TopicAverage([4, 4])(inputs)))
    expected = model(topics)
    model.quantize("int8")
    model.save(tmp_path / "model.keras")
    assert_close(keras.models.load_model(tmp_path / "model.keras")(topics), expected, 0.02)


@keras.utils.register_keras_serializable("tests")
def clip_negative_values(weight):
    return tf.maximum(weight, 0)


@pytest.mark.parametrize("constraint", [keras.constraints.NonNeg(), clip_negative_values])
def test_variable_constraint_applies_before_and_after_reload(constraint, tmp_path):
    variable = tf.Variable(tf.ones([3, 5]), constraint=constraint)
    model, _ = build_model(ktc.ActionWrapper(zoo.create_sclstm(), ktc.ReadingGate(5, variable)))
    model.save(tmp_path / "model.keras")
    expected = np.maximum(variable - 0.1, 0)
    assert np.min(variable) < 0
    for each in (model, keras.models.load_model(tmp_path / "model.keras")):
        weight = each.layers[-1].cell.gate.w_wr.kernel
        keras.optimizers.SGD(0.1).apply_gradients([(tf.ones([3, 5]), weight)])
        assert_close(weight, expected)


def create_regularized_dense(units, factor, activation=None):
    return layers.Dense(units, activation, activity_regularizer=keras.regularizers.L2(factor))


def assert_activity_loss(cell, compute_expected_loss):
    """Compare the loss and its gradients with those of a Python loop over the unmasked steps."""
    batch, layer = zoo.Batch(), ktc.FusedRNN(zoo.build_cell(cell))
    layer.build(batch.x.shape)

    def compute_loss():
        with tf.GradientTape() as tape:
            layer(batch.x, batch.create_state(cell), mask=batch.mask, training=True)
            loss = sum(layer.losses)
        return loss, tape.gradient(loss, cell.trainable_weights, unconnected_gradients="zero")

    with tf.GradientTape() as tape:
        states, mask = [batch.create_state(cell)], tf.cast(batch.mask, tf.float32)[:, :, None]
        for index in range(5):
            state = cell(batch.x[:, index], states[-1])[1]
            states.append([tf.where(mask[:, index] > 0, *pair) for pair in zip(state, states[-1])])
        previous_h = tf.stack([state[0] for state in states], 1)
        expected = compute_expected_loss(batch, previous_h, mask) / 5
    gradients = tape.gradient(expected, cell.trainable_weights, unconnected_gradients="zero")
    # The second eager call must replace the loss of the first.
    for function in (compute_loss, compute_loss, tf.function(compute_loss, autograph=False)):
        assert_close(function(), [expected, gradients], 1e-4)


def sum_squares(values):
    return tf.reduce_sum(values**2)


def test_gate_activity_regularizers_add_loss():
    w_wr = layers.Dense(5, activity_regularizer=keras.regularizers.L1L2(0.3, 0.1))
    w_hr = layers.Dense(5, activity_regularizer=keras.regularizers.L1(0.2))
    assert_activity_loss(
        ktc.ActionWrapper(zoo.create_sclstm(), ktc.ReadingGate(5, w_wr, w_hr)),
        lambda batch, h, mask: (
            w_wr.activity_regularizer(w_wr(batch.x) * mask)
            + w_hr.activity_regularizer(w_hr(0.5 * h) * mask)
        ),
    )


def test_attention_activity_regularizers_add_loss():
    query, memory = create_regularized_dense(3, 0.1, "tanh"), create_regularized_dense(3, 0.2)
    v, u_f = create_regularized_dense(1, 0.3), create_regularized_dense(1, 0.4)

    def compute_expected_loss(batch, h, mask):
        topics, topic_mask = batch.topics, batch.topic_mask[:, :, None].astype("float32")
        scores = v(tf.tanh(query(h)[:, :, None] + memory(topics)[:, None]))
        mean = tf.reduce_sum(topics * topic_mask, 1, True) / topic_mask.sum(1, keepdims=True)
        return (
            0.1 * sum_squares(query(h) * mask)
            + 0.2 * sum_squares(memory(topics) * topic_mask)
            + 0.3 * sum_squares(scores * topic_mask[:, None] * mask[..., None])
            + 0.4 * sum_squares(u_f(tf.concat([topics, tf.tile(mean, [1, 3, 1])], 2)) * topic_mask)
        )

    attention = ktc.TopicAttention(3, query, memory, v, u_f)
    assert_activity_loss(
        zoo.create_mta(layers.LSTMCell(4), attention=attention), compute_expected_loss
    )


def test_eager_model_call_has_activity_loss_and_gradient():
    w_wr = create_regularized_dense(5, 0.1)
    cell = ktc.ActionWrapper(zoo.create_sclstm(), ktc.ReadingGate(5, w_wr))
    model, inputs = build_model(cell, use_xla=True)
    with tf.GradientTape(persistent=True) as tape:
        model(inputs, training=True)
        loss = sum(model.losses)
        expected = 0.1 * sum_squares(w_wr(inputs[0])) / 5
    assert_close(*([each, tape.gradient(each, w_wr.kernel)] for each in (loss, expected)), 1e-4)


def test_fit_includes_activity_loss():
    w_wr = create_regularized_dense(5, 0.1)
    model, inputs = build_model(ktc.ActionWrapper(zoo.create_sclstm(), ktc.ReadingGate(5, w_wr)))
    targets, expected = model(inputs), 0.1 * sum_squares(w_wr(inputs[0])) / 5
    model.compile("sgd", "mse")
    assert_close(model.fit(inputs, targets, verbose=0).history["loss"], [expected])


@pytest.mark.parametrize("rnn_class, remedy", [(layers.RNN, "FusedRNN"), (ktc.FusedRNN, "Dense")])
def test_uncollectable_activity_loss_raises_in_training(rnn_class, remedy):
    query = create_regularized_dense(3, 0.1)
    if rnn_class is ktc.FusedRNN:
        query = keras.Sequential([query])
    cell = zoo.create_mta(layers.LSTMCell(4), attention=ktc.TopicAttention(3, query))
    model, inputs = build_model(cell, rnn_class)
    assert np.isfinite(model(inputs)).all()
    with pytest.raises(ValueError, match=f"`activity_regularizer`.*{remedy}"):
        model(inputs, training=True)
