"""The networks on TensorFlow, against NumPy and against results that 0.3.0 recorded."""

import numpy as np
import pytest

import keras_topiccells as ktc
from keras_topiccells.models.search import score_sequences
from keras_topiccells.training.acts import ActTrainer
from keras_topiccells.training.batches import stack_examples
from keras_topiccells.training.initialization import initialize_weights, insert_word_vectors
from keras_topiccells.training.steps import create_loss_function
from keras_topiccells.training.topics import TopicTrainer
from keras_topiccells.training.validation_split import split_pairs
from tests.models.samples import SAMPLE_NAMES, get_sample_path, read_recorded_results


@pytest.fixture(scope="module", params=SAMPLE_NAMES)
def sample(request):
    """A trainer of a saved generator, the parsed rows, and the recorded results."""
    generator, recorded = (
        ktc.load(get_sample_path(request.param)),
        read_recorded_results(request.param),
    )
    trainer = (ActTrainer if generator.kind == "acts" else TopicTrainer)(generator)
    return trainer, [(generator.parse_input(x), text) for x, text in recorded["rows"]], recorded


def test_sequence_loss_on_tensorflow_equals_stepwise_loss_on_numpy(sample):
    trainer, pairs, recorded = sample
    generator, model = trainer.generator, trainer.model_class(trainer.generator)
    examples = generator.encode_pairs(pairs)
    assert np.exp(create_loss_function(model, examples)()) == pytest.approx(
        recorded["perplexity"], 1e-4
    )
    # Augmentation adds unknown topics and requested lengths.
    examples = trainer.augment_pairs(pairs, np.random.default_rng(0))
    batch, sequences = stack_examples(examples), [[example.ids] for example in examples]
    scores = score_sequences(
        *generator.network.create_step(batch), sequences, len(generator.vocabulary)
    )
    expected = -scores.sum() / np.count_nonzero(batch["targets"])
    assert create_loss_function(model, examples)() == pytest.approx(expected, rel=1e-4)


def test_validation_split_keeps_rows_of_released_version(sample):
    """Otherwise further training would validate on rows that the saved model was trained on."""
    trainer, pairs, recorded = sample
    for fraction, expected in recorded["validation_indices"].items():
        _, validation_pairs = split_pairs(pairs, float(fraction), trainer.get_strata)
        assert [index for index, pair in enumerate(pairs) if pair in validation_pairs] == expected


def test_initial_weights_have_shapes_of_saved_file(sample):
    generator = sample[0].generator
    shapes = generator.settings.get_weight_shapes(len(generator.vocabulary))
    weights = initialize_weights(shapes, np.random.default_rng(0))
    assert {name: array.shape for name, array in weights.items()} == shapes


def test_initial_weights_follow_keras_defaults():
    shapes = {"a/kernel": (30, 20), "a/bias": (20,), "b/recurrent_kernel": (2, 8), "b/bias": (8,)}
    weights = initialize_weights(shapes, np.random.default_rng(0))
    assert np.abs(weights["a/kernel"]).max() == pytest.approx(np.sqrt(6 / 50), rel=0.02)
    recurrent_kernel = weights["b/recurrent_kernel"]
    np.testing.assert_allclose(recurrent_kernel @ recurrent_kernel.T, np.eye(2), atol=1e-6)
    assert (weights["a/bias"].any(), weights["b/bias"].tolist()) == (
        False,
        [0, 0, 1, 1, 0, 0, 0, 0],
    )


def test_word_vectors_set_embeddings_and_preserve_distances():
    rng = np.random.default_rng(0)
    initial, vectors = rng.normal(size=(40, 4)), rng.normal(size=(3, 9))
    insert_word_vectors(table := initial.copy(), dict(zip([30, 31, 32], vectors)))
    np.testing.assert_array_equal(table[:30], initial[:30])
    actual, expected = (
        np.linalg.norm(x - np.roll(x, 1, axis=0), axis=1) for x in (table[30:33, :3], vectors)
    )
    np.testing.assert_allclose(actual / actual[0], expected / expected[0], rtol=1e-4)
