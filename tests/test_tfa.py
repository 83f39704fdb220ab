"""Our cells and wrappers inside tensorflow-addons' decoders."""

import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests import zoo
from tests.zoo import assert_close, layers

seq2seq = pytest.importorskip(
    "tensorflow_addons", reason="tensorflow-addons needs TensorFlow 2.15"
).seq2seq

VOCABULARY_SIZE, START, END, STEPS = 7, 1, 2, 4
IDS = np.array([[START, 3, 4, 5], [START, 6, 6, 3], [START, 4, 3, 5]], "int32")
KINDS = [
    "elman",
    "indrnn",
    "sclstm",
    "action",
    "deep action",
    "tat",
    "mta",
    "mta gru",
    "mta action",
]
MODES = {"eager": lambda f: f, "graph": lambda f: tf.function(f, autograph=False)}


class Model:
    def __init__(self, kind):
        options = {} if kind == "deep action" else {"dropout": 0.3}  # which decoding must ignore
        self.cell, self.batch = zoo.create_cell(kind, **options), zoo.Batch(3)
        self.state = self.batch.create_state(self.cell)
        self.table = tf.random.stateless_normal([VOCABULARY_SIZE, zoo.WIDTH], [1, 2])
        self.output_layer = layers.Dense(VOCABULARY_SIZE)
        self.output_layer.build((None, self.cell.output_size))
        zoo.randomize_weights(self.output_layer)

    def compute_logits(self, ids, state=None):
        """Return the logits after each of `ids`, through the stock layer."""
        outputs = zoo.create_keras_rnn(self.cell)(
            tf.gather(self.table, ids), initial_state=state or self.state
        )
        return self.output_layer(outputs[0])

    def run_basic_decoder(self, sampler, inputs, cell=None, state=None, **kwargs):
        decoder = seq2seq.BasicDecoder(
            cell or self.cell, sampler, self.output_layer, maximum_iterations=STEPS
        )
        return decoder(inputs, initial_state=state or self.state, **kwargs)[0]


def prepend_start_token(ids):
    return tf.pad(ids, [[0, 0], [1, 0]], constant_values=START)[:, :-1]


@pytest.fixture(scope="module", params=KINDS, name="model")
def create_model(request):
    return Model(request.param)


@pytest.fixture(params=MODES, name="mode")
def select_mode(request):
    return MODES[request.param]


def test_basic_decoder_with_every_sampler_equals_teacher_forcing(model, mode):
    def run_samplers():
        x, lengths = tf.gather(model.table, IDS), {"sequence_length": [STEPS] * 3}
        tokens = {"start_tokens": [START] * 3, "end_token": END}
        scheduled = seq2seq.ScheduledEmbeddingTrainingSampler(0.5, seed=1)
        return (
            model.run_basic_decoder(seq2seq.TrainingSampler(), x, **lengths),
            model.run_basic_decoder(scheduled, x, embedding=model.table, **lengths),
            model.run_basic_decoder(seq2seq.GreedyEmbeddingSampler(), model.table, **tokens),
            model.run_basic_decoder(seq2seq.SampleEmbeddingSampler(seed=1), model.table, **tokens),
        )

    teacher_forced, scheduled, greedy, sampled = mode(run_samplers)()
    assert_close(teacher_forced.rnn_output, model.compute_logits(IDS))
    sampled_ids = prepend_start_token(scheduled.sample_id)  # -1 where the given token was fed
    assert_close(
        scheduled.rnn_output, model.compute_logits(tf.where(sampled_ids < 0, IDS, sampled_ids))
    )
    for result in (greedy, sampled):
        assert_close(result.rnn_output, model.compute_logits(prepend_start_token(result.sample_id)))


def test_beam_scores_equal_teacher_forcing(model, mode):
    state = seq2seq.tile_batch(model.state, 5)
    decoder = seq2seq.BeamSearchDecoder(
        model.cell, 5, output_layer=model.output_layer, maximum_iterations=STEPS
    )
    result, final, _ = mode(
        lambda: decoder(model.table, start_tokens=[START] * 3, end_token=END, initial_state=state)
    )()
    ids = tf.reshape(tf.transpose(result.predicted_ids, [0, 2, 1]), [15, -1])
    scores = tf.gather(
        tf.nn.log_softmax(model.compute_logits(prepend_start_token(ids), state)), ids, batch_dims=2
    )
    is_token = tf.cumsum(tf.cast(ids == END, tf.int32), axis=1, exclusive=True) == 0
    assert_close(
        tf.reduce_sum(tf.where(is_token, scores, 0), axis=1), tf.reshape(final.log_probs, [-1])
    )


@pytest.mark.filterwarnings("ignore:.*default state")
def test_attention_wrapper_equals_cell_with_concatenated_attention(model, mode):
    # The memory is one vector, so the attention is known: zeros at first, and then that vector.
    memory = tf.random.stateless_normal([3, 1, 1], [3, 4])
    x = tf.gather(model.table, IDS)[:, :, :-1]

    attention = seq2seq.BahdanauAttention(2, memory)
    wrapper = seq2seq.AttentionWrapper(model.cell, attention, output_attention=False)
    state = wrapper.get_initial_state(batch_size=3, dtype=tf.float32).clone(cell_state=model.state)
    actual = mode(
        lambda: model.run_basic_decoder(
            seq2seq.TrainingSampler(), x, wrapper, state, sequence_length=[STEPS] * 3
        )
    )()
    inputs = tf.concat([x, memory * np.sign(np.arange(STEPS))[:, None]], axis=2)
    expected = zoo.create_keras_rnn(model.cell)(inputs, initial_state=model.state)[0]
    assert_close(actual.rnn_output, model.output_layer(expected))


def test_coverage_advances_and_finished_rows_keep_their_state():
    model = Model("mta")
    decoder = seq2seq.BasicDecoder(model.cell, seq2seq.TrainingSampler(), impute_finished=True)
    x, lengths = tf.gather(model.table, IDS), [1, 4, 2]
    _, state, _ = decoder(x, initial_state=model.state, sequence_length=lengths)
    assert_close(
        state, zoo.create_fused_rnn(model.cell)(x, model.state, mask=tf.sequence_mask(lengths))[1:]
    )
    assert np.all(
        model.cell.read_state(state)["coverage"][:, :3].numpy()[model.batch.topic_mask] < 1
    )


def create_attention_cell():
    tf.keras.utils.set_random_seed(0)
    attention = seq2seq.LuongAttention(4, tf.zeros([3, 5, 4]))
    return attention, seq2seq.AttentionWrapper(layers.LSTMCell(4), attention)


def test_fused_layer_reads_each_batch_memory():
    (attention, cell), x = create_attention_cell(), zoo.Batch(3).x
    layer = ktc.FusedRNN(cell, return_sequences=True)
    for seed, memory_length in enumerate([5, 5, 2]):
        memory = tf.random.stateless_normal([3, memory_length, 4], [seed, 0])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(memory)
            attention.setup_memory(memory, memory_sequence_length=[memory_length, 1, 2])
            actual, expected = layer(x), layers.RNN(cell, return_sequences=True)(x)
        assert_close(
            [actual, tape.gradient(actual, memory)], [expected, tape.gradient(expected, memory)]
        )


def test_decoder_reads_each_batch_memory():
    attention, cell = create_attention_cell()
    embedding, output_layer = (
        layers.Embedding(VOCABULARY_SIZE, 3, "random_normal"),
        layers.Dense(VOCABULARY_SIZE),
    )
    decoder = ktc.Decoder(cell, embedding, output_layer)
    sampler = seq2seq.GreedyEmbeddingSampler(embedding)
    reference = seq2seq.BasicDecoder(cell, sampler, output_layer, maximum_iterations=STEPS)
    max_lengths = [1, STEPS, 2]  # so that rows leave the batch
    for seed in range(2):
        attention.setup_memory(tf.random.stateless_normal([3, 5, 4], [seed, 0]))
        state = cell.get_initial_state(batch_size=3, dtype=tf.float32)
        result = decoder.greedy(state, max_lengths)
        expected = reference(None, start_tokens=[START] * 3, end_token=END, initial_state=state)[0]
        mask = tf.sequence_mask(result.lengths[:, 0], expected.sample_id.shape[1], tf.float32)
        scores = tf.reduce_max(tf.nn.log_softmax(expected.rnn_output), axis=2)
        assert_close(result.scores[:, 0], tf.reduce_sum(scores * mask, axis=1))

    result = decoder.beam(state, STEPS, beam_width=3, n_best=3)
    assert_close(decoder.score(state, result.ids, result.lengths).scores, result.scores)
    for rank in range(3):
        ids = result.ids[:, rank]
        outputs = layers.RNN(cell, return_sequences=True)(embedding(prepend_start_token(ids)))
        scores = tf.gather(tf.nn.log_softmax(output_layer(outputs)), ids, batch_dims=2)
        mask = tf.sequence_mask(result.lengths[:, rank], ids.shape[1], tf.float32)
        assert_close(result.scores[:, rank], tf.reduce_sum(scores * mask, axis=1))
