"""Delexicalized acts, and the replacement of values by placeholders and back."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple, Self

from msgspec import Struct, field

from keras_topiccells.text.tokens import Verbatim, list_ngrams

COPIED = "{}"  # the value of a slot-value pair that a placeholder represents
_VOWEL_SOUND = re.compile(
    r"(?i:(?!eu|ewe|on[ce]e?\b|uni(?![nm])|u[bfklrstv][aeiou])[aeiouàáâäéèêíîóôö]"
    r"|hour|honest|hono|heir)|8|1[18](?!\d)|[AEFHILMNORSX](?![^\W\d_]{4})[A-Z\d]*\b"
)
_ADJECTIVE_SUFFIXES = ("-ly", "-er")
_NUMBER_AND_UNIT = re.compile(r"((?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?)([^\W\d_]*)")


class SlotValuePair(NamedTuple):
    """One slot of a delexicalized act.

    Attributes:
        value: `COPIED`, or a value that the text paraphrases.
        ordinal: the index of its entity in a comparison, or else among the slot's copied values.
        has_entity: whether `ordinal` is an entity index.
    """

    slot: str
    value: str
    ordinal: int = 0
    has_entity: bool = False

    @property
    def feature_names(self) -> list[str]:
        """Its entries in the action vector. A slot's paraphrased values share the second one."""
        suffix = f" #{self.ordinal + 1}" if self.ordinal else ""
        if self.value == COPIED:
            return [format_placeholder(self.slot) + suffix]
        return [f"{self.slot}={self.value}{suffix}", f"{self.slot}=*{suffix}"]


class DelexicalizedAct(NamedTuple):
    """The network's input: an act without its copied values.

    Attributes:
        pairs: in sorted order.
        entity_slot: in a comparison, the slot that names each entity.
    """

    type: str
    pairs: tuple[SlotValuePair, ...]
    entity_slot: str = ""

    def list_labels(self) -> list[str]:
        """Return the names of its entries in the action vector."""
        return [f"{self.type}()", *(name for pair in self.pairs for name in pair.feature_names)]

    def count_placeholders(self) -> Counter[str]:
        """Return how often each placeholder must occur in a text."""
        return Counter(format_placeholder(pair.slot) for pair in self.pairs if pair.value == COPIED)

    def get_expected_classes(self, slot: str) -> dict[SlotValuePair, str]:
        """Return the class that the slot classifier should predict for each paraphrased pair.

        Alternative values for one entity are one class, such as "no|yes".
        """
        pairs = [pair for pair in self.pairs if pair.slot == slot]
        alternatives = "|".join([pair.value for pair in pairs])
        return {
            pair: pair.value if pair.has_entity else alternatives
            for pair in pairs
            if pair.value != COPIED
        }


class Grammar(Struct):
    """How the tokens next to a value depend on it.

    Attributes:
        is_english: "a" becomes "an" before a vowel sound.
        suffixed_words: the words that occur more than once with `-ly` or `-er`, as "cheap -ly".
    """

    # `name` is the key in a saved generator.
    is_english: bool = field(default=False, name="english")
    suffixed_words: list[str] = field(default_factory=list, name="endings")

    @classmethod
    def from_corpus(cls, texts: Sequence[Sequence[str]]) -> Self:
        """Estimate the attributes from tokenized `texts`."""
        is_english = 10 * sum("the" in tokens or "is" in tokens for tokens in texts) >= len(texts)
        counts = Counter(
            f"{word} {suffix}"
            for tokens in texts
            for word, suffix in list_ngrams(tokens, 2)
            if suffix in _ADJECTIVE_SUFFIXES
        )
        return cls(is_english, sorted(word for word, count in counts.items() if count > 1))


def format_placeholder(slot: str) -> str:
    """Return the token that represents a value of `slot`. No text is split into such a token."""
    return f"{{{slot}}}"


def find_entity_index(position: int, name_positions: Sequence[int]) -> int:
    """Return the index of the last entity named up to `position`, or 0 if there is none.

    >>> [find_entity_index(position, [2, 5]) for position in (0, 4, 5)]
    [0, 0, 1]
    """
    return sum(start <= position for start in name_positions[1:])


def normalize_numbers(tokens: list[str], values: Sequence[Sequence[str]]) -> list[str]:
    """Rewrite the numbers in `tokens` that equal one of `values` but are formatted differently.

    >>> normalize_numbers(["$", "2,600.00", "for", "3kg"], [["2600"], ["3"]])
    ['$', '2600', 'for', '3', 'kg']
    """
    absent = (value[0] for value in values if len(value) == 1 and value[0] not in tokens)
    spellings = {_parse_quantity(word): word for word in absent}
    result = []
    for token in tokens:
        quantity = _parse_quantity(token) if spellings else None
        word = spellings.get((quantity[0], "")) if quantity else None
        result += [word, *filter(None, quantity[1:])] if quantity and word else [token]
    return result


def _parse_quantity(token: str) -> tuple[Decimal, str] | None:
    match = _NUMBER_AND_UNIT.fullmatch(token)
    return (Decimal(match[1].replace(",", "")), match[2]) if match else None


def find_value_positions(tokens: Sequence[str], values: Sequence[Sequence[str]]) -> list[list[int]]:
    """Return the start positions of each value. Longer values match first, and none overlap.

    Equal values get one occurrence each, and the first of them also gets the remaining ones.

    >>> find_value_positions("thai inn has thai".split(), [["thai"], ["thai", "inn"], ["pub"]])
    [[3], [0], []]
    """
    unmatched: list[str | None] = list(tokens)
    starts: list[list[int]] = [[] for _ in values]
    for value in sorted(dict.fromkeys(map(tuple, values)), key=len, reverse=True):
        indices = [index for index, other in enumerate(values) if tuple(other) == value]
        remaining = iter(indices)
        for start in [i for i, token in enumerate(unmatched) if (token,) == value[:1]]:
            if tuple(unmatched[start : start + len(value)]) == value:
                unmatched[start : start + len(value)] = [None] * len(value)
                starts[next(remaining, indices[0])].append(start)
    return starts


def delexicalize_tokens(
    tokens: Sequence[str], spans: Iterable[tuple[int, int, str]], grammar: Grammar
) -> list[str]:
    """Replace each `(start, length, slot)` span with a placeholder.

    In English, a preceding "an" becomes "a", since the article depends on the value.

    >>> delexicalize_tokens("an indian pub".split(), [(1, 1, "food")], Grammar(is_english=True))
    ['a', '{food}', 'pub']
    """
    result = list(tokens)
    for start, length, slot in sorted(spans, reverse=True):
        result[start : start + length] = [format_placeholder(slot)]
        if grammar.is_english and start and result[start - 1] == "an":
            result[start - 1] = "a"
    return result


def lexicalize_tokens(
    tokens: Sequence[str], values: Mapping[str, Sequence[str]], grammar: Grammar
) -> list[str]:
    """Replace the occurrences of each placeholder with its `values`, in order.

    An adjacent token becomes "" if it repeats a word of the value, or is a suffix that the value
    never had in the corpus.

    >>> tokens, english = ["a", "{food}", "food", "pub"], Grammar(is_english=True)
    >>> lexicalize_tokens(tokens, {"{food}": ["Indian food"]}, english)
    ['an', 'Indian food', '', 'pub']
    """
    remaining = {placeholder: iter(texts) for placeholder, texts in values.items()}
    result = list(tokens)
    for i in [i for i, token in enumerate(tokens) if token in remaining]:
        result[i] = Verbatim(next(remaining[tokens[i]]))
        words = result[i].lower().split()
        before, after = "".join(tokens[max(i - 1, 0) : i]), "".join(tokens[i + 1 : i + 2])
        if before == words[0] and len(words) > 1:
            result[i - 1] = ""
        elif before == "a" and grammar.is_english and _VOWEL_SOUND.match(result[i]):
            result[i - 1] = "an"
        is_unseen_suffix = (
            after in _ADJECTIVE_SUFFIXES and f"{words[-1]} {after}" not in grammar.suffixed_words
        )
        if is_unseen_suffix or (after == words[-1] and len(words) > 1):
            result[i + 1] = ""
    return result
