import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_topiccells.backend import numpy_namespace as xp
from keras_topiccells.models.network import stack_features
from keras_topiccells.models.search import score_sequences
from keras_topiccells.models.settings import EMBEDDINGS
from keras_topiccells.models.topics.checklist import Checklist, add_copy_logits
from keras_topiccells.models.topics.network import TopicNetwork
from keras_topiccells.models.topics.settings import TopicArchitecture, TopicSettings

# One word with two forms, a phrase of two words, a placeholder, and padding.
FORMS = np.array(
    [[[30, 31], [0, 0]], [[32, 0], [33, 34]], [[6, 0], [0, 0]], [[0, 0]] * 2], np.int32
)


def create_features(forms, length=0):
    lengths = {"requested_length": np.float32(length), "planned_length": np.float32(6)}
    return {"forms": forms, **lengths}


def create_network(model, layers, copy):
    architecture = TopicArchitecture(6, layers, 4, 0.3, model, copy, [[31, 30, 0], [34, 33, 2]])
    settings, rng = TopicSettings(architecture, None), np.random.default_rng(0)
    shapes = settings.get_weight_shapes(40)
    return TopicNetwork(settings, {x: rng.normal(0, 0.5, shapes[x]).astype("f4") for x in shapes})


@given(st.lists(st.sampled_from([30, 31, 32, 33, 34, 35, 6]), min_size=1, max_size=8))
def test_checklist_marks_topic_at_its_last_token(tokens):
    checklist = Checklist.create_empty(xp, FORMS[None])
    for time, token in enumerate(tokens):
        checklist, prefix = (
            checklist.read_token(xp, np.array([token]), FORMS[None]),
            tokens[: time + 1],
        )
        has_phrase = bool({(32, 33), (32, 34)} & set(zip(prefix, prefix[1:])))
        assert checklist.realized[0, :3].tolist() == [
            30 in prefix or 31 in prefix,
            has_phrase,
            6 in prefix,
        ]
    next_forms = Checklist(*(part[:, None] for part in checklist)).get_next_forms(xp, FORMS[None])
    assert next_forms[0, 0, 1].tolist() == ([33, 34] if tokens[-1] == 32 else [32, 0])


def test_copy_logits_add_each_topic_weight_to_its_forms():
    rng = np.random.default_rng(0)
    logits, scores = (rng.normal(size=(2, n)).astype(np.float32) for n in (7, 3))
    forms = np.array([[[4, 5], [5, 4], [6, 0]], [[3, 6], [0, 0], [0, 0]]], np.int32)
    expected = np.exp(logits)
    for row, topic in np.ndindex(2, 3):
        ids = forms[row, topic][forms[row, topic] > 0]
        weights = np.exp(logits[row, ids])
        expected[row, ids] += np.exp(scores[row, topic]) * weights / weights.sum()
    np.testing.assert_allclose(np.exp(add_copy_logits(xp, logits, scores, forms)), expected, 1e-5)


@pytest.mark.parametrize("options", [("mta", 1, True), ("tat", 1, False), ("tav", 2, True)])
def test_score_ignores_topic_order_padding_and_other_rows(options):
    network, ids = create_network(*options), [35, 32, 33, 31, 6 if options[2] else 36]
    shuffled = np.concatenate([FORMS[::-1], 0 * FORMS])

    def score_first_row(features, sequences):
        return score_sequences(*network.create_step(stack_features(features)), sequences, 40)[0, 0]

    batched = score_first_row(
        [create_features(shuffled, 5), create_features(shuffled)], [[ids], [[36] * 9]]
    )
    assert batched == pytest.approx(score_first_row([create_features(FORMS, 5)], [[ids]]), rel=1e-4)


def test_inflected_vector_adds_suffix_and_half_its_own_row_to_lemma():
    network = create_network("tav", 1, False)
    table, suffixes = network.weights[EMBEDDINGS], network.weights["endings"]
    expected = [table[33] + suffixes[2] + table[34] / 2, table[30], table[35]]
    np.testing.assert_allclose(network.compute_word_vectors(np.array([34, 30, 35])), expected, 1e-5)
