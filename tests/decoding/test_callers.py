"""The decoder inside a caller's functions, layers, gradient tapes and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.decoding import Item
from tests.decoding.keras_models import create_scripted_decoder
from tests.decoding.scripted import (
    END,
    START,
    VOCABULARY_SIZE,
    A,
    B,
    C,
    D,
    create_logits,
    create_random_table,
    create_state,
    get_sequences,
)

layers = tf.keras.layers
decoder = create_scripted_decoder()
H = tf.constant(np.random.default_rng(0).normal(size=(3, 4)), tf.float32)
STATE = [tf.constant(part) for part in create_state(*map(create_random_table, range(3)))]
CONTROLS = {
    "min_length": 3,
    "banned": [D],
    "no_repeat_ngram": 1,
    "repetition_penalty": 1.5,
    "prefix": [[A], [], [B, C]],
    "requirements": [[Item([B], 2)], [Item([[C, A]])], []],
    "trace": True,
}


def assert_results_close(actual, expected):
    for one, other in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        if other is not None:
            np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("greedy", {}),
        ("greedy", CONTROLS),
        ("sample", {"seed": 1, "n": 2, "top_p": 0.9}),
        ("beam", {"n_best": 2, **CONTROLS}),
    ],
)
def test_tf_function_with_static_shapes_equals_eager_call(mode, options):
    def run_decoder(state):
        return getattr(decoder, mode)(state, [5, 7, 6], **options)

    assert_results_close(tf.function(run_decoder, autograph=False)(STATE), run_decoder(STATE))


def test_symbolic_options_are_validated_at_run_time():
    valid_options = {
        "max_length": 5,
        "min_length": 1,
        "banned": [D],
        "prefix": [A, END],
        "temperature": 1.0,
        "top_p": 0.5,
        "n": 2,
    }
    specs = {
        name: tf.TensorSpec.from_tensor(tf.constant(value)) for name, value in valid_options.items()
    }
    sample = tf.function(lambda x: decoder.sample(STATE, seed=0, **x), [specs], autograph=False)
    assert_results_close(sample(valid_options), decoder.sample(STATE, seed=0, **valid_options))
    for name, value in [
        ("max_length", 0),
        ("max_length", 10**6),
        ("min_length", 6),
        ("banned", [VOCABULARY_SIZE]),
        ("prefix", [A, -1]),
        ("prefix", [END, A]),
        ("temperature", 0.0),
        ("temperature", np.nan),
        ("top_p", 0.0),  # sampling would never terminate
        ("n", 0),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"`{name}` m"):
            sample({**valid_options, name: value})


@pytest.mark.parametrize(
    ("call", "value", "message"),
    [
        (lambda x: decoder.beam(STATE, 5, 2, x), 3, "`n_best` must not be above"),
        (lambda x: decoder.score(STATE, [[A]] * 3, x), [1, 1], "`lengths` must have one entry"),
        (lambda x: decoder.score([x, *STATE[1:]], [[A]] * 2), [[0.0]] * 2, "one entry for each"),
        (lambda x: decoder.greedy(STATE, x), 2.5, "`max_length` must be an integer"),
    ],
)
def test_invalid_symbolic_argument_error_names_parameter(call, value, message):
    value = tf.constant(value)
    spec = tf.TensorSpec([None] * value.shape.rank, value.dtype)
    with pytest.raises((tf.errors.InvalidArgumentError, TypeError), match=message):
        tf.function(call, [spec], autograph=False)(value)


def compile_with_xla(function):
    return tf.function(function, jit_compile=True, autograph=False)


@pytest.mark.parametrize("without", ["requirements", "no_repeat_ngram"])
def test_xla_greedy_equals_eager_call(without):
    controls = {**CONTROLS, "no_repeat_ngram": 2, "trace": False, without: None}
    # The last token is the likeliest, so a scatter with a negative index would change the result.
    state = [
        *STATE[:2],
        STATE[2] + np.tile(np.eye(VOCABULARY_SIZE)[D] * 2, STATE[2].shape[1] // VOCABULARY_SIZE),
    ]

    def run_decoder(state):
        return decoder.greedy(state, [9, 4, 7], **{**controls, "banned": [START]})

    actual, expected = compile_with_xla(run_decoder)(state), run_decoder(state)
    padding = [[0, 0], [0, 0], [0, 9 - expected.ids.shape[2]]]
    assert len(set(actual.lengths.numpy().flat)) > 1
    assert_results_close(
        actual, expected._replace(ids=tf.pad(expected.ids, padding, constant_values=END))
    )


def test_xla_sample_frequencies_match_probabilities():
    state = create_state(create_logits({B: 0.5, END: 0.3, A: 0.2}))
    sample = compile_with_xla(lambda seed: decoder.sample(state, 3, banned=[A], seed=seed, n=2000))
    first, again, other = (sample(tf.constant(seed, tf.int64)) for seed in (1, 1, 2**40))
    assert np.array_equal(first.ids, again.ids) and not np.array_equal(first.ids, other.ids)
    frequencies = np.bincount(first.lengths[0]) / 2000
    np.testing.assert_allclose(frequencies, [0, 3 / 8, 5 / 8 * 3 / 8, (5 / 8) ** 2], atol=0.04)


@pytest.mark.parametrize(
    "call",
    [
        lambda: decoder.beam(STATE),
        lambda: decoder.sample(STATE, top_p=0.5),
        lambda: decoder.greedy(STATE, 7, **CONTROLS),
        lambda: decoder.score(STATE, [[A]] * 3),
    ],
)
def test_dynamic_shape_modes_raise_error_under_xla(call):
    with pytest.raises(ValueError, match="jit_compile=False"):
        compile_with_xla(call)()


def test_gradient_tape_treats_results_as_constants():
    weighted = tf.function(lambda x: decoder.greedy(x, 5).scores * x[2][0, 0], autograph=False)
    with tf.GradientTape() as tape:
        tape.watch(STATE)
        loss = weighted(STATE)
    gradient = tape.gradient(loss, STATE[2])
    np.testing.assert_allclose(gradient[0, 0], np.sum(decoder.greedy(STATE, 5).scores), atol=1e-4)
    assert np.count_nonzero(gradient) == 1


@pytest.mark.parametrize("cell", [layers.GRUCell, layers.LSTMCell])
def test_training_flag_of_caller_is_isolated_from_decoder(cell):
    cell, dropout, dense = cell(4), layers.Dropout(0.5), layers.Dense(9)
    parts = cell, layers.Embedding(9, 3), lambda h: dense(dropout(h))
    inner, state = ktc.Decoder(*parts), [H] * len(tf.nest.flatten(cell.state_size))

    class Caller(layers.Layer):
        def call(self, inputs, training=None):
            return inner.greedy(state, 4).scores, dropout(inputs)

    scores, dropped = Caller()(tf.ones([99]), training=True)
    assert not np.all(dropped)
    assert_results_close(scores, ktc.Decoder(*parts).greedy(state, 4).scores)


def test_threads_can_share_untraced_decoder():
    cells = [layers.GRUCell(4, dropout=0.2), layers.LSTMCell(4)]
    shared = ktc.Decoder(cells, layers.Embedding(9, 3), layers.Dense(9))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: shared.greedy([H] * 3, 4), range(12)))
    for result in results:
        assert_results_close(result, results[-1])


class TanhCell(layers.Layer):
    state_size = output_size = tf.TensorShape([4])

    def call(self, inputs, states):
        output = tf.tanh(inputs + states[0])
        return output, [output]


def test_functions_can_capture_caller_tensors():
    def run_decoder(table):
        parts = (lambda ids: tf.gather(table, ids)), (lambda h: h @ tf.transpose(table))
        return ktc.Decoder(TanhCell(), *parts).greedy([H], 4)

    assert_results_close(tf.function(run_decoder, autograph=False)(H), run_decoder(H))


def test_autograph_branch_and_tensor_shape_state_size_are_supported():
    embedding, dense = layers.Embedding(9, 4), layers.Dense(9)
    expected = ktc.Decoder(TanhCell(), embedding, dense).greedy([H], 4)

    def apply_branch(h):
        if tf.reduce_max(h) > 9:
            h = -h
        return dense(h)

    assert_results_close(ktc.Decoder(TanhCell(), embedding, apply_branch).greedy([H], 4), expected)


def test_stacked_cells_keep_their_dtype_policy():
    cells = [layers.LSTMCell(4, dtype="mixed_float16"), layers.GRUCell(4, dtype="mixed_float16")]
    embedding, dense = layers.Embedding(9, 3), layers.Dense(9)
    result = ktc.Decoder(cells, embedding, dense).greedy([H] * 3, 1)
    h = tf.cast(H, tf.float16)
    below, _ = cells[0](embedding(tf.ones([3], tf.int32)), [h, h])
    expected = tf.nn.log_softmax(dense(cells[1](below, [h])[0]))
    np.testing.assert_allclose(result.scores[:, 0], np.max(expected, 1), atol=0.01)


def test_unseeded_samples_depend_on_global_seed():
    def sample_sequences():
        return get_sequences(decoder.sample(create_state(np.zeros(VOCABULARY_SIZE)), 8, n=9))

    try:
        tf.random.set_seed(5)
        first, second = sample_sequences(), sample_sequences()
        tf.random.set_seed(5)
        assert sample_sequences() == first != second
    finally:
        tf.random.set_seed(None)
