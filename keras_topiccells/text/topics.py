"""Parsing topics, matching their inflected forms in a text, and the statistics of their corpus."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from statistics import median
from typing import Self

from msgspec import Struct, field

from keras_topiccells.text.rows import (
    check_characters,
    convert_to_json,
    normalize_text,
    parse_literal,
)
from keras_topiccells.text.tokens import list_ngrams, tokenize_text

MAX_TOPICS = 20
MAX_TOPIC_CHARACTERS = 100
_SEPARATOR = re.compile(r"(?<!\d),|,(?!\d{3})|[;|\t\n，、；]")  # but not the comma of 1,000
_INFLECTION = re.compile(r"(ies|ied|es|s|ed|ing)$")
_SAMPLE_SIZE = 2000
_MAX_NGRAM_SIZE = 8
_MIN_LONG_FORM_TOKENS = 30


def parse_topics(value: object) -> tuple[str, ...]:
    """Return the distinct topics of a list, or of a string separated by commas or else by spaces.

    >>> parse_topics("dog ball"), parse_topics("ice cream, beach"), parse_topics('"ice cream"')
    (('dog', 'ball'), ('ice cream', 'beach'), ('ice cream',))
    """
    value = convert_to_json(value)
    items = split_topics(value) if isinstance(value, str) else value
    check_characters("input", items)
    if not isinstance(items, list | tuple) or any(type(item) not in (str, int) for item in items):
        raise ValueError(f"topics must be a string or a list of strings, got {value!r:.60}.")
    topics: dict[str, str] = {}
    for topic in filter(None, (normalize_text(str(item)) for item in items)):
        topics.setdefault(topic.lower(), topic)
    if not 1 <= len(topics) <= MAX_TOPICS:
        raise ValueError(f"give 1 to {MAX_TOPICS} topics, got {len(topics)} in {value!r:.60}.")
    if len(longest := max(topics.values(), key=len)) > MAX_TOPIC_CHARACTERS:
        raise ValueError(
            f"a topic may have {MAX_TOPIC_CHARACTERS} characters, but {longest!r:.40}... has "
            f"{len(longest)}. Put commas between topics."
        )
    return tuple(topics.values())


def has_topic_delimiters(text: str) -> bool:
    """Whether `text` delimits topics by separators, quotes or brackets, rather than by spaces."""
    return bool(_SEPARATOR.search(text)) or text.lstrip().startswith(("[", '"'))


def split_topics(text: str) -> object:
    """Split a string into topics, without validating them. A literal can hold any JSON value."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):  # a list that was serialized into a table cell
        if (items := parse_literal(re.sub(r"""(['"])\s+(['"])""", r"\1, \2", text))) is not None:
            return items
        text = text[1:-1]
    parts = _SEPARATOR.split(text) if _SEPARATOR.search(text) else re.findall(r'"[^"]*"|\S+', text)
    return [part.strip().strip('"') for part in parts]


@lru_cache(maxsize=50_000)
def _compute_stem(word: str) -> str:
    import snowballstemmer  # imported on demand, to keep start-up fast

    # A stemmer is stateful, so threads must not share one.
    return snowballstemmer.stemmer("english").stemWord(word) if word.isascii() else word


def _derive_base_forms(word: str) -> set[str]:
    """Return `word` and its possible spellings without an English inflectional suffix."""
    root = _INFLECTION.sub("", word)
    if root == word or not root:
        return {word}
    return {word, word[:-1], root, root + "e", root + "y", root[:-1], root[:-1] + "ie"}


def is_same_word(first: str, second: str) -> bool:
    """Whether two lower-case tokens are equal, or regular English inflections of one word.

    A shared stem is not sufficient, since "organ" and "organization" have one.

    >>> is_same_word("city", "cities"), is_same_word("car", "caring")
    (True, False)
    """
    return first == second or (
        first[0] == second[0]
        and not _derive_base_forms(first).isdisjoint(_derive_base_forms(second))
        and _compute_stem(first) == _compute_stem(second)
    )


def find_mention(text: Sequence[str], topic: Sequence[str]) -> int | None:
    """Return the first position at which `text` has the tokens of `topic`, in any inflection."""
    starts = [i for i in range(len(text) - len(topic) + 1) if text[i][0] == topic[0][0]]
    return next(
        (i for i in starts if all(map(is_same_word, topic, text[i : i + len(topic)]))), None
    )


def missing_topics(topics: object, text: str) -> list[str]:
    """Return the topics that `text` does not contain in any regular inflection or letter case.

    >>> missing_topics("dog, ice cream, run", "Dogs love ice creams.")
    ['run']
    """
    tokens = tokenize_text(text)
    return [
        topic
        for topic in parse_topics(topics)
        if find_mention(tokens, tokenize_text(topic)) is None
    ]


class InflectionIndex:
    """Finds the inflected forms of a word among a list of tokens.

    >>> InflectionIndex(["skis", "skier", "ski", "skiing"]).find_forms("ski")
    ['skis', 'ski', 'skiing']
    """

    def __init__(self, tokens: Iterable[str]) -> None:
        # All forms of a word share their first letter, so each letter is indexed on first use.
        groups = groupby(sorted(tokens, key=lambda token: token[0]), lambda token: token[0])
        self._groups = {letter: tuple(group) for letter, group in groups}

    def find_forms(self, word: str) -> list[str]:
        """Return the tokens that are forms of `word`, in their original order."""
        tokens = self._groups.get(word[0], ())
        index = _index_base_forms(tokens)
        candidates = {i for base in _derive_base_forms(word) for i in index.get(base, ())}
        return [tokens[i] for i in sorted(candidates) if is_same_word(word, tokens[i])]


@lru_cache(maxsize=256)
def _index_base_forms(tokens: tuple[str, ...]) -> dict[str, list[int]]:
    index = defaultdict(list)
    for position, token in enumerate(tokens):
        for base in _derive_base_forms(token):
            index[base].append(position)
    return index


class CorpusStatistics(Struct, frozen=True):
    """Text lengths, repetition and topic usage in the training corpus.

    >>> texts = ["dogs bark".split(), "a cat , a dog".split()]
    >>> CorpusStatistics.from_corpus([[["dog"]], [["cat"], ["dog"]]], texts).median_lengths
    [2, 5]

    Attributes:
        mentions_topics: the texts contain at least 75% of their topics.
        median_lengths: the median token count for one topic, for two, and so on.
        max_length: the token count of the longest text.
        no_repeat_ngram_size: the smallest n for which at most 2% of the n-grams repeat an earlier
            one of the same text; 0 if there is none.
    """

    # `name` is the key in a saved generator.
    mentions_topics: bool = field(name="says_topics")
    median_lengths: list[int] = field(name="lengths")
    max_length: int = field(name="longest")
    no_repeat_ngram_size: int = field(name="unrepeated_run")

    @classmethod
    def from_corpus(
        cls, topics: Sequence[Sequence[Sequence[str]]], texts: Sequence[Sequence[str]]
    ) -> Self:
        """Compute the statistics from the tokens of each example's `topics` and text."""
        lengths = defaultdict(list)  # by topic count
        for text_topics, text in zip(topics, texts):
            lengths[len(text_topics)].append(len(text))
        nearest_counts = [
            min(lengths, key=lambda seen: abs(seen - count)) for count in range(1, max(lengths) + 1)
        ]
        sample = list(zip(topics, texts))[:: max(1, len(texts) // _SAMPLE_SIZE)]
        starts = [find_mention(text, topic) for each, text in sample for topic in each]
        token_count = sum(len(text) for _, text in sample)
        ngram_sizes = (
            n
            for n in range(2, _MAX_NGRAM_SIZE + 1)
            if 50 * sum(_count_repeats(text, n) for _, text in sample) <= token_count
        )
        return cls(
            mentions_topics=starts.count(None) <= 0.25 * len(starts),
            median_lengths=[round(median(lengths[count])) for count in nearest_counts],
            max_length=max(map(len, texts)),
            no_repeat_ngram_size=next(ngram_sizes, 0),
        )

    @property
    def is_long_form(self) -> bool:
        """Whether the median text is longer than a sentence."""
        return median(self.median_lengths) >= _MIN_LONG_FORM_TOKENS

    def get_median_length(self, topic_count: int) -> int:
        """Return the median token count of a text with `topic_count` topics."""
        return self.median_lengths[min(topic_count, len(self.median_lengths)) - 1]


def _count_repeats(text: Sequence[str], n: int) -> int:
    ngrams = list_ngrams(text, n)
    return len(ngrams) - len(set(ngrams))
