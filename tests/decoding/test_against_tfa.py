import numpy as np
import pytest
import tensorflow as tf

import keras_topiccells as ktc
from tests.decoding.keras_models import Model, draw_normal, layers
from tests.decoding.scripted import (
    END,
    START,
    get_sequences,
)

seq2seq = pytest.importorskip(
    "tensorflow_addons", reason="tensorflow-addons needs TensorFlow 2.15"
).seq2seq

INPUTS, STEPS = 64, 20


@pytest.fixture(scope="module", params=["lstm", "action"], name="case")
def create_case(request):
    """A model whose sequences vary in length, a state, and a function to run tfa's decoders."""
    state = [tf.constant(draw_normal(INPUTS, 6)), tf.constant(draw_normal(INPUTS, 6)[::-1])]
    cell = lstm = layers.LSTMCell(6)
    if request.param == "action":
        lstm = ktc.SCLSTMCell(6, action_size=3, use_bias=True)
        cell = ktc.ActionWrapper(lstm)
        state = cell.initial_state(abs(draw_normal(INPUTS, 3)), inner_state=state)
    model = Model(cell).randomize_weights(state)
    # Unit 0 counts steps, with open gates and a constant input, and raises the end logit.
    for weight in lstm.weights:
        values = weight.numpy()
        values[..., ::6] = [9, 9, 0.3, 9] if values.ndim == 1 else 0
        weight.assign(values)
    kernel, bias = model.output_layer.get_weights()
    kernel[0, END], bias[END] = 20, -45
    model.output_layer.set_weights([3 * kernel, bias])

    def run_tfa_decoder(kind, option, state):
        decoder = kind(cell, option, output_layer=model.output_layer, maximum_iterations=STEPS)
        ends = {"start_tokens": tf.fill([INPUTS], START), "end_token": END}
        return decoder(model.embedding.embeddings, initial_state=state, **ends)

    return model.decoder, state, run_tfa_decoder


def test_greedy_tokens_equal_tfa_tokens(case):
    decoder, state, run_tfa_decoder = case
    outputs, _, lengths = run_tfa_decoder(
        seq2seq.BasicDecoder, seq2seq.GreedyEmbeddingSampler(), state
    )
    result = decoder.greedy(state, STEPS)
    assert len(set(lengths.numpy())) > 2
    for row, length in enumerate(lengths):
        assert get_sequences(result, row) == [outputs.sample_id[row, :length].numpy().tolist()]


@pytest.mark.parametrize("width", [2, 5])
def test_best_beam_score_is_at_least_tfa_score(case, width):
    decoder, state, run_tfa_decoder = case
    _, last, _ = run_tfa_decoder(seq2seq.BeamSearchDecoder, width, seq2seq.tile_batch(state, width))
    ended = last.finished.numpy()[:, 0]  # a truncated sequence's score lacks the end token
    result = decoder.beam(state, STEPS, width)
    assert ended.mean() > 0.9
    assert np.median(result.lengths) > 3
    assert result.finished.numpy()[ended].all()
    assert np.all(result.scores.numpy()[ended, 0] >= last.log_probs.numpy()[ended, 0] - 1e-4)
