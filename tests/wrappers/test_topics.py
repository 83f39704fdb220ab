import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_topiccells as ktc
from tests import references, zoo
from tests.zoo import assert_close, keras, layers


def create_inner_reference(kind, cell, action):
    """Return the wrapped cell's reference step, its initial state and its query function."""
    memory = (np.zeros(4), np.zeros(4))
    if kind == "mta action":
        return references.create_action_step(cell), ([memory], action), lambda state: state[0][0][0]
    factories = {
        "simple": references.create_elman_step,
        "indrnn": references.create_indrnn_step,
        "gru": references.create_gru_step,
    }
    if step := factories.get(kind.removeprefix("mta ")):
        return step(cell), np.zeros(4), lambda h: h
    if kind == "mta stack":
        step = references.create_lstm_stack_step(cell.cells)
        return step, ((np.zeros(3),) * 2, memory), lambda state: state[1][0]
    if kind == "mta unknown":

        def run_halving_step(x, state):
            h = np.tanh(x @ references.read_weight(cell.kernel) + state[0] / 2)
            output = h @ references.read_weight(cell.readout)
            return output, (h, output)

        return run_halving_step, (np.zeros(3), np.zeros(4)), lambda state: state[1]
    return references.create_lstm_step(cell), memory, lambda state: state[0]


@pytest.mark.parametrize("kind", [kind for kind in zoo.KINDS if "ta" in kind])
def test_topic_wrapper_equals_reference(kind):
    cell, batch = zoo.create_cell(kind), zoo.Batch()
    output, *state = zoo.create_keras_rnn(cell)(batch.x, initial_state=batch.create_state(cell))
    for row, valid in enumerate(batch.topic_mask):
        inner, initial_state, query = create_inner_reference(
            kind, cell.cell, batch.action[row].numpy()
        )
        length = None if kind == "tat" else batch.length[row]
        step = references.create_topic_step(
            cell, inner, query, batch.topics[row].numpy()[valid], length
        )
        expected = references.run_sequence(
            step, batch.x[row].numpy(), (initial_state, np.ones(valid.sum()))
        )
        coverage = state[-4][row, :3][valid]
        assert_close([output[row], *(part[row] for part in state[:-4]), coverage], expected)


def create_uniform_attention_cell(**kwargs):
    cell = ktc.MTAWrapper(layers.LSTMCell(4, **kwargs), topic_size=2)
    cell.build((None, 3))
    for weight in cell.attention.weights:
        weight.assign(tf.zeros(weight.shape))
    return cell


@pytest.mark.parametrize("create_rnn", [zoo.create_keras_rnn, zoo.create_fused_rnn])
def test_coverage_decreases_from_one_in_each_call(create_rnn):
    cell = create_uniform_attention_cell()
    layer = create_rnn(cell)
    for steps, expected in [(1, 0.875), (4, 0.5), (1, 0.875), (50, 0)]:
        initial_state = cell.initial_state(tf.ones([1, 2, 2]), length=8)
        _, *state = layer(tf.ones([1, steps, 3]), initial_state=initial_state)
        assert_close(cell.read_state(state)["coverage"][0, :2], np.full(2, expected))


@pytest.mark.parametrize("create_rnn", [zoo.create_keras_rnn, zoo.create_fused_rnn])
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_coverage_keeps_small_updates_in_16_bits(create_rnn, policy):
    cell = create_uniform_attention_cell(dtype=policy)
    layer = create_rnn(cell, dtype=policy)
    initial_state = cell.initial_state(tf.ones([1, 2, 2]), length=1000)
    output, *state = tf.function(layer)(tf.ones([1, 200, 3]), initial_state=initial_state)
    assert output.dtype == policy.removeprefix("mixed_")
    assert np.isfinite(tf.cast(output, tf.float32)).all()
    assert_close(cell.read_state(state)["coverage"][0, :2], np.full(2, 0.8), 2e-3)


@pytest.fixture(scope="module")
def cell_and_layer():
    cell = zoo.create_cell("mta")
    return cell, ktc.FusedRNN(cell, return_sequences=True, return_traces=True)


@given(indices=st.permutations(range(4)), count=st.integers(0, 4))
def test_output_ignores_topic_order_and_padding(cell_and_layer, indices, count):
    cell, layer = cell_and_layer
    x, rng = zoo.Batch().x[:1], np.random.default_rng(count)
    topics = rng.normal(size=(1, count, 2))
    padded, mask = np.full((1, 4, 2), np.nan), np.zeros((1, 4), bool)
    padded[:, indices[:count]], mask[:, indices[:count]] = topics, True
    output, traces = layer(x, cell.initial_state(topics, length=9))
    permuted_output, permuted_traces = layer(x, cell.initial_state(padded, mask, length=9))
    assert_close(permuted_output, output)
    assert_close(permuted_traces["attention"].numpy()[:, :, indices], traces["attention"])
    assert not permuted_traces["attention"].numpy()[:, :, indices[count:]].any()


def test_calls_are_independent_and_topics_have_gradients(cell_and_layer):
    cell, layer = cell_and_layer
    a, b = zoo.Batch(4), zoo.Batch(3, seed=2)
    with tf.GradientTape() as tape:
        tape.watch(a.topics)
        first, _ = layer(a.x, a.create_state(cell))
    layer(b.x, b.create_state(cell))
    assert_close(layer(a.x, a.create_state(cell))[0], first)
    assert np.array_equal(np.any(tape.gradient(first, a.topics), axis=2), a.topic_mask)


def test_nested_penalty_sum_equals_reference():
    cell, batch = zoo.create_cell("mta action"), zoo.Batch()
    _, *state, traces = zoo.create_fused_rnn(cell, return_traces=True)(
        batch.x, batch.create_state(cell), mask=batch.mask
    )
    actual = cell.penalty(state, traces, batch.mask)
    for row, valid in enumerate(batch.topic_mask):
        steps = batch.mask[row].numpy()
        phi = references.compute_budget(
            cell.attention, batch.topics[row].numpy()[valid], batch.length[row]
        )
        total_attention = traces["attention"][row].numpy()[steps][:, :3][:, valid].sum(0)
        d = np.vstack([batch.action[row], traces["action"][row].numpy()[steps]])
        semantic = d[-1].sum() + 1e-4 * (100 ** abs(np.diff(d, axis=0)).sum(1)).sum()
        assert_close(actual[row], 0.1 * ((phi - total_attention) ** 2).sum() + semantic, 1e-4)


def test_nested_topic_wrappers_have_separate_traces():
    cell, batch = zoo.build_cell(zoo.create_mta(zoo.KINDS["mta"]())), zoo.Batch()
    _, *state, traces = zoo.create_fused_rnn(cell, return_traces=True)(
        batch.x, batch.create_state(cell)
    )
    outer = ktc.attention_sum_cost(cell.budget(state), traces["attention"])
    inner = ktc.attention_sum_cost(cell.cell.budget(state[:-4]), traces["inner_attention"])
    assert_close(cell.penalty(state, traces), outer + inner)


def test_provided_parts_are_trained_and_counted_once():
    v, u_f = tf.Variable(tf.ones([6])), tf.Variable(tf.ones([4, 1]) / 3)
    query = keras.Sequential([layers.Dense(3, "tanh"), layers.Dense(6)])
    attention = ktc.TopicAttention(6, query, layers.Dense(6, "tanh"), v, u_f)
    lstm, batch = layers.LSTMCell(4), zoo.Batch()
    first, second = (zoo.create_mta(lstm, attention=attention) for _ in range(2))
    x, topics = keras.Input((None, 3)), keras.Input((3, 2))
    outputs = [
        ktc.FusedRNN(first)(x, first.initial_state(topics)),
        layers.RNN(second)(x, initial_state=second.initial_state(topics)),
    ]
    model = keras.Model([x, topics], outputs)
    assert len(model.trainable_weights) == 3 + 4 + 2 + 2
    with tf.GradientTape(persistent=True) as tape:
        outputs = model([batch.x, batch.topics])
    fused, stepwise = (tape.gradient(each, model.trainable_weights) for each in outputs)
    assert_close([outputs[0], fused], [outputs[1], stepwise])
    assert all(np.any(each) for each in fused)
    keras.optimizers.SGD(1.0).apply_gradients(zip(fused, model.trainable_weights))
    assert not np.any(v.numpy() == 1)


def test_embedding_mask_marks_padded_topics():
    cell, ids, length = zoo.create_cell("mta"), keras.Input((None,), dtype="int32"), keras.Input(())
    topics = layers.Embedding(9, 2, mask_zero=True)(ids)
    average = ktc.TopicAverage(cell.cell)
    states = [
        cell.initial_state(topics, length=n, inner_state=average(topics)) for n in (7, length)
    ]
    model = keras.Model([ids, length], [*states[0], *states[1]])
    padded = model([np.array([[0, 3, 5]]), np.array([7])])
    assert_close(padded[4], np.array([[0, 1, 1, 0]]))
    assert_close(padded[:6], padded[6:])
    assert_close(padded[:2], model([np.array([[5, 3]]), np.array([7])])[:2])


def test_topic_average_equals_reference():
    average, batch = ktc.TopicAverage([4, 2]), zoo.Batch()
    average.build((None, None, 2))
    kernel, bias = zoo.randomize_weights(average).get_weights()
    means = [topics[valid].mean(0) for topics, valid in zip(batch.topics.numpy(), batch.topic_mask)]
    assert_close(
        average(batch.topics, batch.topic_mask), np.split(means @ kernel + bias, [4], axis=1)
    )


@pytest.mark.parametrize("create_rnn", [zoo.create_keras_rnn, zoo.create_fused_rnn])
@pytest.mark.parametrize("inner", [layers.LSTMCell, layers.GRUCell])
def test_wrapped_cell_draws_new_dropout_mask_in_each_call(create_rnn, inner):
    cell = zoo.build_cell(zoo.create_mta(inner(4, dropout=0.4, recurrent_dropout=0.4)))
    layer = create_rnn(cell)

    def run_layer(size, training):
        batch = zoo.Batch(size)
        return layer(batch.x, initial_state=batch.create_state(cell), training=training)[0]

    assert not np.allclose(run_layer(4, True), run_layer(4, True))
    assert np.isfinite(tf.function(lambda: run_layer(3, True), autograph=False)()).all()
    assert_close(run_layer(5, False), run_layer(5, False))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_dynamic_topic_count_above_limit_raises_error(jit_compile):
    signature = [tf.TensorSpec([None, None, 2])]
    create_state = tf.function(
        zoo.create_cell("mta").initial_state, signature, jit_compile=jit_compile
    )
    with pytest.raises(tf.errors.InvalidArgumentError):
        create_state(tf.ones([1, 5, 2]))


def defer_initial_state(*args, kind="mta", **kwargs):
    return lambda: zoo.KINDS[kind]().initial_state(*args, **kwargs)


TOPICS = np.ones((2, 3, 2), "float32")


@pytest.mark.parametrize(
    "call, error, message",
    [
        (defer_initial_state(np.ones((2, 5, 2))), ValueError, "5 topics.*`max_topics` is 4"),
        (defer_initial_state(np.ones((2, 3, 7))), ValueError, r"topic_size=2.*\[2, 3, 7\]"),
        (defer_initial_state(np.ones((2, 3))), ValueError, "`topics` must have shape"),
        (defer_initial_state(np.ones((2, 3), int)), TypeError, "Embedding"),
        (defer_initial_state(TOPICS, np.ones((2, 4))), ValueError, "`topic_mask`"),
        (defer_initial_state(TOPICS, length=0), ValueError, "`length`.*got 0"),
        (defer_initial_state(TOPICS, length=[3, -1]), ValueError, "`length`.*-1"),
        (defer_initial_state(TOPICS, length=[3, 4, 5]), ValueError, "`length`.*batch=2"),
        (defer_initial_state(TOPICS, inner_state=[tf.ones([2, 4])]), ValueError, "`inner_state`"),
        (
            defer_initial_state(TOPICS, kind="mta action"),
            ValueError,
            "needs a condition.*`inner_state`",
        ),
        (lambda: ktc.MTAWrapper(layers.LSTMCell(4)), TypeError, "`topic_size`"),
        (lambda: zoo.create_mta(layers.LSTM(4)), TypeError, "`.cell`"),
        (lambda: ktc.TopicAverage(zoo.create_sclstm()), ValueError, "inner_state"),
        (
            lambda: ktc.TopicAttention(4, v=tf.Variable([1.0])).build_parts(2, 2, True),
            ValueError,
            "`v`",
        ),
    ],
)
def test_invalid_argument_error_names_parameter(call, error, message):
    with pytest.raises(error, match=message):
        call()
