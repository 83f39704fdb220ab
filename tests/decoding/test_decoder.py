"""The decoder with Keras cells."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from keras_topiccells.decoding import Item, search
from tests.decoding.keras_models import CELL_VOCABULARY_SIZE, Model, draw_normal, layers, slice_row
from tests.decoding.scripted import (
    END,
    START,
    A,
    B,
    C,
    get_sequences,
    satisfies_items,
)


@pytest.fixture(scope="module", name="lstm")
def create_lstm_model():
    return Model(layers.LSTMCell(5, dropout=0.5, recurrent_dropout=0.5)).randomize_weights(
        create_lstm_state(1)
    )


def create_lstm_state(batch):
    return [draw_normal(batch, 5), draw_normal(batch, 5)[::-1] / 2]


def test_scores_and_traces_equal_manual_cell_calls():
    inner = ktc.ActionWrapper(ktc.SCLSTMCell(6, action_size=2))
    cell = ktc.MTAWrapper(inner, topic_size=3, max_topics=4)
    action = inner.initial_state([[1, 0], [1, 1], [0, 1]])
    state = cell.initial_state(draw_normal(3, 4, 3), length=6, inner_state=action)
    model = Model(cell).randomize_weights(state)
    result = model.decoder.beam(state, 6, beam_width=4, n_best=4, trace=True)
    for row in range(3):
        sequences = get_sequences(result, row)
        assert sequences == get_sequences(model.decoder.beam(slice_row(state, row), 6, 4, 4))
        for rank in (0, 3):
            scores, states = model.run_steps(slice_row(state, row), sequences[rank])
            size = len(scores)
            np.testing.assert_allclose(result.scores[row, rank], sum(scores), atol=1e-4)
            np.testing.assert_allclose(result.token_scores[row, rank, :size], scores, atol=1e-4)
            assert not np.any(result.token_scores[row, rank, size:])
            for name in ("action", "coverage"):
                expected = [cell.read_state(each)[name][0] for each in states]
                np.testing.assert_allclose(
                    result.traces[name][row, rank, :size], expected, atol=1e-5
                )
            attention = result.traces["attention"][row, rank].numpy().sum(1)
            np.testing.assert_allclose(attention, np.arange(len(attention)) < size, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "mixed_bfloat16"])
def test_stack_with_dropout_decodes_deterministically(dtype):
    cells = [layers.GRUCell(3, dropout=0.5, dtype=dtype), layers.LSTMCell(5, dtype=dtype)]
    state = [draw_normal(2, 3), create_lstm_state(2)]
    model = Model(layers.StackedRNNCells(cells, dtype=dtype), dtype)
    first, second = (model.decoder.beam(state, 4, 5, min_length=4) for _ in range(2))
    assert first.scores.dtype == tf.float32
    np.testing.assert_array_equal(first.scores, second.scores)
    scores, _ = model.run_steps(state, get_sequences(first)[0])
    np.testing.assert_allclose(
        first.scores[0, 0], sum(scores), atol=0.05 if "16" in dtype else 1e-4
    )


def test_large_cell_single_input_equals_batched_result():
    model, state = Model(layers.LSTMCell(256), vocabulary_size=1100), [draw_normal(9, 256)] * 2
    model.run_steps(state, [START])
    model.output_layer.bias.assign(draw_normal(1100) / 9)
    batched, single = (model.decoder.greedy(each, 6) for each in (state, slice_row(state, 8)))
    [sequence] = get_sequences(single)
    assert get_sequences(batched, 8) == [sequence]
    scores, _ = model.run_steps(slice_row(state, 8), sequence)
    np.testing.assert_allclose(single.scores, sum(scores), atol=1e-4)


def test_score_equals_manual_cell_calls(lstm):
    state, ids = create_lstm_state(3), [[5, 6, END, 9], [7, 7, 7, 7], [END, 0, 0, 0]]
    result = lstm.decoder.score(state, ids)
    assert result.lengths.numpy().tolist() == [[3], [4], [1]]
    assert result.finished.numpy().tolist() == [[True], [False], [True]]
    for row, length in enumerate([3, 4, 1]):
        scores, _ = lstm.run_steps(slice_row(state, row), ids[row][:length])
        np.testing.assert_allclose(result.scores[row, 0], sum(scores), atol=1e-4)
    short = lstm.decoder.score(state, ids, lengths=[2, 4, 0])
    assert short.finished.numpy().tolist() == [[False]] * 3
    assert short.scores[0, 0] > result.scores[0, 0]
    assert short.scores[2, 0] == -np.inf


def test_decoder_traces_once_and_reads_new_weights():
    model, calls = Model(layers.LSTMCell(5)).randomize_weights(create_lstm_state(1)), []

    def compute_logits(outputs):
        calls.append(outputs)
        return model.output_layer(outputs)

    decoder = ktc.Decoder(model.cell, model.embedding, compute_logits)

    def run_decoder(i):
        items = [[Item([[3 + i, 4][: 1 + i % 2]])] * (i % 3)] * (i + 1)
        sampled = decoder.sample(
            create_lstm_state(i + 1), 5 + i, temperature=1 + i, seed=i, n=1 + i % 2
        )
        decoder.score(create_lstm_state(i + 1), sampled.ids if i % 2 else sampled.ids.numpy())
        return sampled, decoder.beam(create_lstm_state(i + 1), 5 + i, 2 + i, requirements=items)

    run_decoder(0)
    traces = len(calls)
    for i in range(20):
        run_decoder(i)
    model.randomize_weights(create_lstm_state(1), seed=1)
    for result in run_decoder(0):
        scores, _ = model.run_steps(create_lstm_state(1), get_sequences(result)[0])
        np.testing.assert_allclose(result.scores[0, 0], sum(scores), atol=1e-4)
    assert len(calls) == traces


def test_decoder_runs_in_tf_function_and_saved_model(tmp_path):
    model, items = Model(layers.GRUCell(5)), [[Item([7], 2, 2)], [Item([[8, 9]])]]
    specs = [tf.TensorSpec([None, 5]), tf.TensorSpec([], tf.int32), tf.TensorSpec([None], tf.int32)]

    @tf.function(input_signature=specs)
    def run_decoder(h, number, prefix):  # the layers are built in here
        sampled = model.decoder.sample([h], number, seed=number, prefix=prefix)
        return sampled.ids, model.decoder.beam([h], 6, requirements=items).ids

    h = tf.constant(draw_normal(2, 5))
    run_decoder(h, 4, [5])
    module = tf.Module()
    module.decode = run_decoder
    module.weights = list(run_decoder.get_concrete_function().variables)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    sampled, actual = loaded.decode(h, 7, [3, 4])
    np.testing.assert_array_equal(sampled, model.decoder.sample([h], 7, seed=7, prefix=[3, 4]).ids)
    np.testing.assert_array_equal(actual, model.decoder.beam([h], 6, requirements=items).ids)
    assert all(map(satisfies_items, items, actual.numpy()[:, 0].tolist()))
    with pytest.raises(tf.errors.InvalidArgumentError, match="one entry for each input"):
        run_decoder(h[:1], 4, [5])


def test_chunking_preserves_scores_with_large_vocabulary():
    vocabulary_size = search.CHUNK_VALUES // 8
    decoder = ktc.Decoder(
        layers.GRUCell(2), layers.Embedding(vocabulary_size, 2), layers.Dense(vocabulary_size)
    )
    state = [draw_normal(5, 2)]
    batched, single = (decoder.beam(each, 2, 4) for each in (state, slice_row(state, 4)))
    np.testing.assert_allclose(batched.scores[4:], single.scores, atol=1e-4)


def test_model_with_tf_cond_decodes_with_one_thread():
    code = """
        import tensorflow as tf, keras_topiccells as ktc
        tf.config.threading.set_inter_op_parallelism_threads(1)
        def apply_branch(h):
            return tf.cond(tf.reduce_max(h) > 9, lambda: h, lambda: h + tf.one_hot(2, 4) * 9)
        layers = tf.keras.layers
        decoder = ktc.Decoder(layers.GRUCell(4), layers.Embedding(4, 3), apply_branch)
        assert decoder.greedy([tf.zeros([1, 4])]).ids.numpy().tolist() == [[[2]]]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True, timeout=300)


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        ("beam", {"beam_width": 2, "n_best": 3}, "`n_best`, 3, is above `beam_width`, 2"),
        ("beam", {"beam_width": 0}, "`beam_width` must be an integer from 1"),
        ("beam", {"length_penalty": np.nan}, "`length_penalty` must be a finite"),
        ("beam", {"temperature": 2}, "Unknown option `temperature`"),
        ("sample", {"temperature": 0}, "`temperature` must be"),
        ("sample", {"top_p": 0}, "`top_p` must be above 0"),
        ("sample", {"top_p": 1.5}, "`top_p` must be above 0 and at most 1, got 1.5"),
        ("sample", {"top_k": 0}, "`top_k` must be"),
        ("sample", {"seed": "one"}, "`seed` must be"),
        ("greedy", {"max_length": 0}, "`max_length` must be an integer from 1"),
        ("greedy", {"max_length": 10**12}, "`max_length` must be an integer from 1 to 100000"),
        ("greedy", {"max_length": 2.5}, "`max_length` must be an integer"),
        ("greedy", {"max_length": [3, 4, 5]}, "one entry for each input of the state, 2, got 3"),
        ("greedy", {"max_length": [5, 3], "min_length": 4}, "above `max_length`, 3, for input 1"),
        (
            "greedy",
            {"banned": [CELL_VOCABULARY_SIZE]},
            "`banned` must be an integer from 0 to 22, got 23",
        ),
        ("greedy", {"banned": ["word"]}, "`banned` must be an integer"),
        ("greedy", {"prefix": [[3], [-1]]}, "`prefix` must be an integer from 0 to 22"),
        ("greedy", {"prefix": [END, 3]}, "only as padding"),
        ("greedy", {"prefix": [3] * 5, "max_length": 4}, "length of `prefix`, 5, is above"),
        ("greedy", {"no_repeat_ngram": -1}, "`no_repeat_ngram` must be"),
        ("greedy", {"repetition_penalty": 0}, "`repetition_penalty` must be"),
        ("greedy", {"state": [draw_normal(2, 5)]}, "`state` must be a list of tensors with shapes"),
        ("greedy", {"state": [draw_normal(2, 5), draw_normal(3, 5)]}, r"got \(2, 5\), \(3, 5\)"),
        ("greedy", {"state": None}, "`state` must be"),
        ("score", {"ids": [[3], [99]]}, "`ids` must be an integer from 0 to 22, got 99"),
        ("score", {"ids": [[3], [3, 4]]}, "must be equally long"),
        ("score", {"ids": [3, 4]}, "`ids` must have shape"),
        ("score", {"ids": [[3]]}, "one entry for each input"),
        ("score", {"ids": [[3], [4]], "lengths": [1, 2]}, "`lengths` must be .* from 0 to 1"),
    ],
)
def test_invalid_argument_error_names_parameter(lstm, mode, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(lstm.decoder, mode)(**{"state": create_lstm_state(2), **options})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cell": layers.LSTM(5)}, "Pass that layer's `.cell`"),
        ({"embedding": np.zeros([9, 4])}, "`embedding` must be a Keras layer or a function"),
        ({"output_layer": layers.Dense(9, activation="softmax")}, "must give logits"),
        ({"output_layer": tf.keras.Sequential([layers.Dense(9), layers.Softmax()])}, "give logits"),
        ({"output_layer": tf.nn.softmax}, "must give logits"),
        ({"output_layer": layers.Dense(12)}, "among 12 ids, but `embedding` knows only 9"),
        ({"start_id": 9}, "`start_id` must be an integer from 0 to 8"),
        ({"end_id": 9}, "`end_id` must be an integer from 0 to 8"),
    ],
)
def test_incompatible_component_error_names_parameter(changes, message):
    parts = {
        "cell": layers.LSTMCell(5),
        "embedding": layers.Embedding(9, 4),
        "output_layer": layers.Dense(9),
    }
    with pytest.raises((ValueError, TypeError), match=message):
        ktc.Decoder(**{**parts, **changes}).greedy(create_lstm_state(1))


def test_large_vocabulary_scatter_equals_small_vocabulary_scatter():
    def run_search(vocabulary_size):
        def compute_logits(h):
            return tf.pad(h * 9, [[0, 0], [0, vocabulary_size - 6]], constant_values=-50.0)

        decoder = ktc.Decoder(cell, lambda ids: tf.one_hot(ids, 6), compute_logits)
        return decoder.beam([tf.eye(2, 6)], 6, 3, 3, requirements=[items, []], banned=[START])

    cell, items = tf.keras.layers.GRUCell(6), [Item([[B, C]], 2), Item([A], 0, 0)]
    small, large = run_search(6), run_search(3000)
    assert satisfies_items(items, get_sequences(large)[0])
    assert get_sequences(large)[0] == get_sequences(small)[0]
    np.testing.assert_allclose(large.scores[:, 0], small.scores[:, 0], atol=1e-4)
