"""Conversion between text, lower-case tokens and token ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, cycle
from typing import Self, TypeVar

from msgspec import Struct, field

PAD, START, END, UNKNOWN = range(4)
SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>")
SENTENCE_TERMINATORS = frozenset(".!?")

# These patterns are in the syntax of `regex`, which supports Unicode scripts and graphemes.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー"  # no spaces between words
SPLIT_SUFFIX = r"(?<=\w )-(?:s|ly|er)\b"  # RNNLG writes `children` as `child -s`.
_LETTER = rf"[\w--[{UNSPACED_SCRIPTS}]]"
_WORD = rf"{_LETTER}+(?:(?:(?<=\d)[.,:](?=\d)|['’](?![sS]\b)){_LETTER}+)*"
_TOKEN = rf"(?i:<unk>)|{SPLIT_SUFFIX}|{_WORD}|(?<=\w ?)['’][sS]\b|\.{{2,}}"

_NO_SPACE_BEFORE = {*".,!?;:%)]}”’…-/", "'s", "’s", "...", '"2'}
_NO_SPACE_AFTER = {*"([{“‘$£€¿¡-/", '"1'}
# For each split suffix, the word endings that it replaces. The first match applies.
_SUFFIX_RULES = {
    "-s": {r"(?<=^(?i:child))$": "ren", r"(?<=[^aeiou])y$": "ies", r"(?<=s|x|z|ch|sh)$": "es"},
    "-ly": {r"(?<=[^aeiou])y$": "ily", r"(?<=[^aeiou])le$|(?<=u)e$|(?<=l)l$": "ly"},
    "-er": {r"(?<=[^aeiou])y$": "ier", r"e$": "er"},
}
_Token = TypeVar("_Token", str, int)


class Verbatim(str):
    """A token that holds a user's value, which `Tokenizer.join` copies unchanged."""


@lru_cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a pattern of the `regex` package, which is imported on first use."""
    import regex

    return regex.compile(pattern)


def split_with_spaces(text: str, segmented: bool) -> list[tuple[str, str]]:
    """Return the preceding whitespace and the original spelling of each token."""
    unspaced_word = f"[{UNSPACED_SCRIPTS}]+|" if segmented else ""
    pattern = compile_pattern(rf"(?V1)(\s*)({_TOKEN}|{unspaced_word}(?=\S)\X)")
    return pattern.findall(unicodedata.normalize("NFC", text).strip())


def tokenize_text(text: str, segmented: bool = False) -> list[str]:
    """Split `text` into lower-case words, numbers and punctuation marks.

    Chinese is split into characters, unless it is `segmented` into words by spaces.

    >>> tokenize_text("Tom's café isn't big: £10.50.")
    ['tom', "'s", 'café', "isn't", 'big', ':', '£', '10.50', '.']
    >>> tokenize_text("春风 十里"), tokenize_text("春风 十里", segmented=True)
    (['春', '风', '十', '里'], ['春风', '十里'])
    """
    return [token.lower() for _, token in split_with_spaces(text, segmented)]


def list_ngrams(tokens: Sequence[_Token], n: int) -> list[tuple[_Token, ...]]:
    """Return the n-grams of `tokens`, in order."""
    return list(zip(*[tokens[i:] for i in range(n)]))


@lru_cache(maxsize=10_000)
def get_token_class(token: str) -> str:
    """Return the key of a token's spacing rules.

    It is "字" for an unspaced script, "0" for a number, "a" for any other word, and otherwise the
    token itself.
    """
    if not token.isascii() and compile_pattern(f"[{UNSPACED_SCRIPTS}]").match(token):
        return "字"
    if token[0].isdigit():
        return "0"
    return "a" if token[0].isalnum() or token == "<unk>" else token


def _get_edge_class(token: str, index: int) -> str:
    """Return the class of one end of a token. A copied value is a word, even if it has marks."""
    if isinstance(token, Verbatim):
        return "字" if get_token_class(token[index]) == "字" else "a"
    return get_token_class(token)


def mark_quote_pairs(tokens: Iterable[str]) -> list[str]:
    """Replace each opening straight quote with `"1`, and each closing one with `"2`."""
    quotes = cycle(('"1', '"2'))
    return [next(quotes) if token == '"' else token for token in tokens]


def _attach_suffix(word: str, suffix: str) -> str:
    for ending, replacement in _SUFFIX_RULES[suffix].items():
        if match := compile_pattern(ending).search(word):
            return word[: match.start()] + replacement
    return word + suffix[1:]


class Tokenizer(Struct):
    """Splits text, and joins tokens with the spacing and letter case of the training corpus.

    `learning.tokenizer.learn_tokenizer` estimates the attributes.

    >>> tokenizer = Tokenizer(capitalize_after={"": True}, spellings={"paris": "Paris"})
    >>> tokenizer.join(["we", ",", "and", "paris", "like", Verbatim("eBay"), "."])
    'We, and Paris like eBay.'

    Attributes:
        is_segmented: Chinese words are separated by spaces.
        has_split_suffixes: `-s`, `-ly` and `-er` are suffixes of the previous word.
        capitalize_after: whether a capital follows the start of the text (`""`) and each
            sentence terminator.
        spellings: the most frequent spelling of each token for which that is not lower case.
        pair_spellings: spellings of bigrams that differ from those of their tokens ("New York").
        spaces: whether a space separates two token classes, or two tokens that are an exception.
    """

    # `name` is the key in a saved generator.
    is_segmented: bool = field(default=False, name="segmented")
    has_split_suffixes: bool = field(default=False, name="suffixes")
    capitalize_after: dict[str, bool] = field(default_factory=dict, name="capitals")
    spellings: dict[str, str] = field(default_factory=dict)
    pair_spellings: dict[str, str] = field(default_factory=dict)
    spaces: dict[str, bool] = field(default_factory=dict)

    def split(self, text: str) -> list[str]:
        """Return the lower-case tokens of `text`."""
        return tokenize_text(text, self.is_segmented)

    def find_unusual_capitals(self, text: str) -> dict[int, str]:
        """Return the tokens of `text`, by index, with capitals that they lack in the corpus."""
        return {
            index: word
            for index, (_, word) in enumerate(split_with_spaces(text, self.is_segmented))
            if word not in (word.lower(), self.spellings.get(word.lower()))
        }

    def join(self, tokens: Sequence[str]) -> str:
        """Detokenize `tokens`."""
        keys = mark_quote_pairs(tokens)
        parts: list[str] = []
        for i, word in enumerate(self._restore_case(tokens)):
            if self.has_split_suffixes and word in _SUFFIX_RULES and not isinstance(word, Verbatim):
                if parts and parts[-1][-1:].isalpha():
                    parts[-1] = _attach_suffix(parts[-1], word)
                keys[i] = "a"
            else:
                parts += [" ", word] if parts and self._has_space(keys[i - 1], keys[i]) else [word]
        return "".join(parts)

    def _restore_case(self, tokens: Sequence[str]) -> list[str]:
        words = [self.spellings.get(token, token) for token in tokens]
        for i in range(1, len(tokens)):
            if spelling := self.pair_spellings.get(f"{tokens[i - 1]} {tokens[i]}"):
                words[i - 1 : i + 1] = spelling.split(" ")
        for i, (previous, token) in enumerate(zip(["", *tokens], tokens)):
            # The periods in "example.com" and "U.S." do not end a sentence.
            follows_initial = i > 2 and tokens[i - 3] == previous == "." and len(tokens[i - 2]) == 1
            starts_sentence = not previous or (
                previous in SENTENCE_TERMINATORS
                and not follows_initial
                and self._has_space(previous, token)
            )
            if isinstance(token, Verbatim):
                words[i] = token
            elif (
                starts_sentence
                and words[i].islower()
                and self.capitalize_after.get(previous, self.capitalize_after.get(""))
            ):
                words[i] = words[i][0].upper() + words[i][1:]
        return words

    def _has_space(self, left: str, right: str) -> bool:
        first, second = _get_edge_class(left, -1), _get_edge_class(right, 0)
        # A copied number is spaced like the numbers of the corpus: "20°", "#12".
        numeric = f"{'0' if left[-1].isdigit() else first} {'0' if right[0].isdigit() else second}"
        key = numeric if numeric in self.spaces else f"{first} {second}"
        # A word in a script that the corpus lacks is spaced like the words of the corpus.
        native = key.replace("a", "字") if "字 字" in self.spaces else key.replace("字", "a")
        for rule in (f"{key} {left} {right}", key, native):
            if rule in self.spaces:
                return self.spaces[rule]
        is_wide = any(unicodedata.east_asian_width(each[0]) in "WF" for each in (first, second))
        return not (is_wide or first in _NO_SPACE_AFTER or second in _NO_SPACE_BEFORE)


class Vocabulary:
    """Tokens in the order of their ids: special, reserved, then by descending frequency.

    >>> vocabulary = Vocabulary.from_corpus([["a", "b", "b"]], reserved=["<name>"])
    >>> vocabulary.encode(["<name>", "b", "a", "z"])
    [4, 5, 6, 3]
    """

    def __init__(self, tokens: Iterable[str]) -> None:
        self.tokens = list(tokens)
        self._ids = {token: i for i, token in enumerate(self.tokens)}

    @classmethod
    def from_corpus(
        cls,
        texts: Iterable[Sequence[str]],
        min_count: int = 1,
        max_size: int = 50_000,
        reserved: Iterable[str] = (),
    ) -> Self:
        """Number the `reserved` tokens, and those that occur `min_count` times in `texts`."""
        required = dict.fromkeys([*SPECIAL_TOKENS, *reserved])
        counts = Counter(chain.from_iterable(texts)).most_common()
        frequent = [
            token for token, count in counts if count >= min_count and token not in required
        ]
        return cls([*required, *frequent[: max(max_size - len(required), 0)]])

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: str) -> bool:
        return token in self._ids

    def __getitem__(self, token: str) -> int:
        return self._ids[token]

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Return the id of each token, or `UNKNOWN` for one that is out of vocabulary."""
        return [self._ids.get(token, UNKNOWN) for token in tokens]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """Return the token of each id other than `PAD`, `START` and `END`."""
        return [self.tokens[i] for i in ids if i > END]
