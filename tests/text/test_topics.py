import pickle

import msgspec
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keras_topiccells.text.tokens import Tokenizer, Vocabulary
from keras_topiccells.text.topic_encoder import PLACEHOLDERS, TopicEncoder, list_id_sequences
from keras_topiccells.text.topics import (
    CorpusStatistics,
    InflectionIndex,
    is_same_word,
    missing_topics,
    parse_topics,
)


@pytest.mark.parametrize(
    "value",
    [
        "ice cream, Paris",
        " ice  cream ;Paris; paris ;",
        "ice cream，Paris",
        '"ice cream" Paris',
        "['ice cream', 'Paris']",
        "['ice cream' 'Paris']",
        ["ice cream", "", "Paris"],
        np.array(["ice cream", "Paris"]),
    ],
)
def test_all_input_formats_parse_to_same_topics(value):
    assert parse_topics(value) == ("ice cream", "Paris")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (" , ", "1 to 20 topics, got 0"),
        (list(range(21)), "1 to 20 topics, got 21"),
        ("x" * 101, "100 characters"),
        ({"name": "x"}, "a string or a list of strings"),
        ([None], "a string or a list of strings"),
    ],
)
def test_invalid_topics_error_names_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_topics(value)


@pytest.mark.parametrize("pair", ["sit sitting", "ride rides", "carry carried", "lie lying"])
def test_inflected_forms_match(pair):
    assert is_same_word(*pair.split())


@pytest.mark.parametrize("pair", ["organ organization", "new news", "hop hoping", "use useful"])
def test_words_with_only_shared_prefix_do_not_match(pair):
    assert not is_same_word(*pair.split())


def test_inflection_index_equals_linear_search():
    roots, suffixes = ["sit", "sitt", "l", "li", "carr", "hop", "new"], ["", "e", "y", "s", "es"]
    tokens = [
        root + suffix for suffix in [*suffixes, "ies", "ied", "ed", "ing", "ying"] for root in roots
    ]
    for word in tokens:
        assert InflectionIndex(tokens).find_forms(word) == [
            token for token in tokens if is_same_word(word, token)
        ]


@pytest.fixture(name="encoder", scope="module")
def make_encoder():
    tokens = ["dogs", "dog", "sitting", "a", "春", "风"]
    return TopicEncoder(Tokenizer(), Vocabulary.from_corpus([tokens], reserved=PLACEHOLDERS))


def test_topic_is_encoded_as_known_forms_or_placeholder(encoder):
    topics = ["dog", "sit", "春风", "春雨", "a a a a a"]
    decoded = [
        [encoder.decode_ids(ids, topics) for ids in list_id_sequences(each)]
        for each in encoder.encode_topics(topics)
    ]
    assert decoded == [
        [["dog"], ["dogs"]],
        [["sitting"]],
        [["春", "风"]],
        [["春雨"]],
        [["a a a a a"]],
    ]


def test_unknown_and_masked_topics_become_placeholders_in_text(encoder):
    topics = ["Red Yak", "dog"]
    encoded = encoder.encode_text(
        "A red yaks dogs sitting", topics, encoder.encode_topics(topics, masked=["dog"])
    )
    assert encoder.decode_ids(encoded, topics) == ["a", "Red Yak", "dog", "sitting"]


def test_statistics_detect_whether_texts_mention_topics():
    texts = [["a", "b"], ["a", "b", "c", "d"]]
    assert CorpusStatistics.from_corpus([[["a"]], [["b", "c"]]], texts).mentions_topics
    unmentioned = CorpusStatistics.from_corpus([[["love"]], [["a"], ["war"], ["time"]]], texts)
    assert not unmentioned.mentions_topics
    assert [unmentioned.get_median_length(count) for count in (1, 3, 9)] == [2, 4, 4]


def test_statistics_detect_long_form_text_and_ngram_repetition():
    verse = [*map(str, range(58)), "0", "1"]
    refrain = [*map(str, range(20)), "0", "1", "2"]
    statistics = [CorpusStatistics.from_corpus([[["0"]]], [text]) for text in (verse, refrain)]
    assert [(each.is_long_form, each.no_repeat_ngram_size) for each in statistics] == [
        (True, 2),
        (False, 4),
    ]


@pytest.mark.parametrize(
    ("topics", "expected"),
    [
        (["Dogs", "a"], [["Dogs"]]),
        (["Sits", "a"], [["Sits"]]),
        (["A Dog", "Sit"], [["A", "Dog"]]),
        (["Dog", "Sit"], [["dog"], ["dogs"]]),
    ],
)
def test_proper_name_keeps_inflection_and_capitals(encoder, topics, expected):
    sequences = list_id_sequences(encoder.encode_input_topics(topics, 2)[0])
    assert [encoder.decode_ids(ids, topics) for ids in sequences] == expected


def test_stored_keys_are_those_of_format_1():
    stored = msgspec.to_builtins(CorpusStatistics.from_corpus([[["a"]]], [["a", "b"]]))
    assert stored == {"says_topics": True, "lengths": [2], "longest": 2, "unrepeated_run": 2}


def test_used_encoder_can_be_pickled(encoder):
    expected = encoder.encode_topics(["dog", "yak"])
    actual = pickle.loads(pickle.dumps(encoder)).encode_topics(["dog", "yak"])
    np.testing.assert_array_equal(actual, expected)


@given(st.lists(st.text(st.characters() | st.sampled_from('"-sA '), max_size=6), max_size=3))
@example(["\u200b", "\u0301", "\ufeff"])
@example(["\x85", "\u3000", "\x1c"])
@example(["<UNK>", "</s>", "<topic 2>"])
@example(['"', "-s", "İ", "\u0600 a"])
def test_any_accepted_topic_can_be_encoded_and_decoded(encoder, value):
    try:
        topics = parse_topics(value)
    except ValueError:
        return
    for topic, forms in zip(topics, encoder.encode_input_topics(topics, len(topics))):
        text = Tokenizer().join(encoder.decode_ids(list_id_sequences(forms)[0], topics))
        assert topic not in missing_topics(topics, text)
