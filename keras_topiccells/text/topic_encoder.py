"""Conversion between topics and token ids."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import islice, product

import numpy as np

from keras_topiccells.text.tokens import SPECIAL_TOKENS, Tokenizer, Verbatim, Vocabulary
from keras_topiccells.text.topics import MAX_TOPICS, InflectionIndex, find_mention

# The j-th placeholder represents the j-th topic if that topic is out of vocabulary.
PLACEHOLDERS = tuple(f"<topic {number}>" for number in range(1, MAX_TOPICS + 1))
PLACEHOLDER_IDS = range(len(SPECIAL_TOKENS), len(SPECIAL_TOKENS) + MAX_TOPICS)
MAX_TOPIC_TOKENS = 4  # a longer topic is copied through its placeholder
MAX_FORMS = 6
INFLECTION_SUFFIXES = ("s", "ed", "ing")
_MAX_ID_SEQUENCES = 36


class TopicEncoder:
    """Encodes topics with a vocabulary whose reserved tokens are the `PLACEHOLDERS`.

    >>> vocabulary = Vocabulary.from_corpus([["hot", "dogs", "dog"]], reserved=PLACEHOLDERS)
    >>> for forms in TopicEncoder(Tokenizer(), vocabulary).encode_topics(["Hot dog", "yak"]):
    ...     print([vocabulary.decode(ids) for ids in list_id_sequences(forms)])
    [['hot', 'dog'], ['hot', 'dogs']]
    [['<topic 2>']]
    """

    def __init__(self, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self._tokenizer, self._vocabulary = tokenizer, vocabulary
        self._inflections = InflectionIndex(vocabulary.tokens[PLACEHOLDER_IDS.stop :])

    # The cache is thread-safe, and keeps an encoder alive only until its entries are evicted.
    @lru_cache(maxsize=20_000)  # noqa: B019
    def _encode_topic(self, topic: str) -> np.ndarray | None:
        """Return one row of `encode_topics`, or None if `topic` needs a placeholder."""
        tokens = self._tokenizer.split(topic)
        ids = np.zeros((MAX_TOPIC_TOKENS, MAX_FORMS), np.int32)
        for row, token in zip(ids, tokens):
            forms = sorted(self._inflections.find_forms(token), key=lambda form: form != token)
            row[: len(forms)] = self._vocabulary.encode(forms[:MAX_FORMS])
        return ids if np.count_nonzero(ids[:, 0]) == len(tokens) else None

    def encode_topics(
        self, topics: Sequence[str], width: int = 0, masked: Collection[str] = ()
    ) -> np.ndarray:
        """Return the ids of the forms of each topic's tokens, the given form first.

        Args:
            width: the topic count to pad to.
            masked: topics to encode as placeholders even if they are in the vocabulary.

        Returns:
            A zero-padded array `[width, MAX_TOPIC_TOKENS, MAX_FORMS]`.
        """
        forms = np.zeros((max(width, len(topics)), MAX_TOPIC_TOKENS, MAX_FORMS), np.int32)
        for j, topic in enumerate(topics):
            if topic not in masked and (ids := self._encode_topic(topic)) is not None:
                forms[j] = ids
            else:
                forms[j, 0, 0] = PLACEHOLDER_IDS[j]
        return forms

    def find_proper_names(self, topics: Sequence[str]) -> dict[str, dict[int, str]]:
        """Return the topics whose capitals mark them as names, with those tokens by index.

        An initial capital on each of several topics is list formatting, and marks no name.
        """
        is_list = len(topics) > 1 and all(topic[0].isupper() for topic in topics)
        return {
            topic: words
            for topic in topics
            if topic != (topic.capitalize() if is_list else topic.lower())
            and (words := self._tokenizer.find_unusual_capitals(topic))
        }

    def encode_input_topics(self, topics: Sequence[str], width: int) -> np.ndarray:
        """Return `encode_topics`, without the inflected forms of proper names."""
        names, split = self.find_proper_names(topics), self._tokenizer.split
        unknown = [name for name in names if not all(t in self._vocabulary for t in split(name))]
        forms = self.encode_topics(topics, width, unknown)
        forms[[topics.index(name) for name in names], :, 1:] = 0
        return forms

    def encode_text(self, text: str, topics: Sequence[str], forms: np.ndarray) -> list[int]:
        """Return the ids of `text`, with placeholders for the topics that have one in `forms`."""
        tokens = self._tokenizer.split(text)
        for topic, placeholder, first_id in zip(topics, PLACEHOLDERS, forms[:, 0, 0].tolist()):
            if first_id in PLACEHOLDER_IDS:
                words = self._tokenizer.split(topic)
                while (start := find_mention(tokens, words)) is not None:
                    tokens[start : start + len(words)] = [placeholder]
        return self._vocabulary.encode(tokens)

    def decode_ids(self, ids: Sequence[int], topics: Sequence[str]) -> list[str]:
        """Return the tokens of `ids`, with proper names and placeholders copied from `topics`."""
        copies = dict(zip(PLACEHOLDERS, map(Verbatim, topics)))
        # A placeholder without a topic is dropped.
        tokens = self._vocabulary.decode(i for i in ids if i not in PLACEHOLDER_IDS[len(topics) :])
        for name, words in self.find_proper_names(topics).items():
            name_tokens = self._tokenizer.split(name)
            for start in range(len(tokens)):
                if tokens[start : start + len(name_tokens)] == name_tokens:
                    for offset, word in words.items():
                        tokens[start + offset] = Verbatim(word)
        return [copies.get(token, token) for token in tokens]


def find_inflections(vocabulary: Vocabulary) -> list[list[int]]:
    """Return each inflected token's id, its shortest form's id and its `INFLECTION_SUFFIXES` index.

    >>> find_inflections(Vocabulary(["skiing", "skier", "ski", "skis"]))
    [[0, 2, 2], [3, 2, 0]]
    """
    index = InflectionIndex(vocabulary.tokens)
    return [
        [vocabulary[token], vocabulary[root], suffix_index]
        for token in vocabulary.tokens
        for suffix_index, suffix in enumerate(INFLECTION_SUFFIXES)
        if token.endswith(suffix) and (root := min(index.find_forms(token), key=len)) != token
    ]


def list_id_sequences(forms: np.ndarray) -> list[tuple[int, ...]]:
    """Return the id sequences that realize one topic, from its `[tokens, forms]` ids."""
    choices = [[i for i in row if i] for row in forms.tolist() if row[0]]
    return list(islice(product(*choices), _MAX_ID_SEQUENCES))
