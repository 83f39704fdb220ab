"""Estimating the spacing and letter case of a corpus."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from keras_topiccells.text.tokens import (
    SENTENCE_TERMINATORS,
    SPLIT_SUFFIX,
    UNSPACED_SCRIPTS,
    Tokenizer,
    compile_pattern,
    get_token_class,
    mark_quote_pairs,
    split_with_spaces,
)

_Bigrams = Counter[tuple[str, str, str]]  # left token, whitespace, right token


def learn_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """Return a tokenizer whose rules each follow the majority of their occurrences in `texts`."""
    texts = list(texts)
    corpus = "\n".join(texts)
    gaps = compile_pattern(rf"[{UNSPACED_SCRIPTS}](?=( ?)[{UNSPACED_SCRIPTS}])").findall(corpus)
    suffix_count = len(compile_pattern(SPLIT_SUFFIX).findall(corpus))
    tokenizer = Tokenizer(
        # Words average under two characters; lines of verse separated by spaces are longer.
        is_segmented=gaps.count(" ") > 0.3 * len(gaps),
        has_split_suffixes=suffix_count > 0.8 * len(compile_pattern(r" -\pL").findall(corpus)),
    )
    bigrams: _Bigrams = Counter()
    for text in texts:
        pieces = split_with_spaces(text, tokenizer.is_segmented)
        # A grapheme can include a space, which is the separator in the tokenizer's keys.
        tokens = mark_quote_pairs(token.replace(" ", "") for _, token in pieces)
        bigrams.update(zip(["", *tokens], (gap for gap, _ in pieces), tokens))
    _learn_letter_case(tokenizer, bigrams)
    _learn_spacing(tokenizer, bigrams)
    return tokenizer


def _learn_letter_case(tokenizer: Tokenizer, bigrams: _Bigrams) -> None:
    cased = {key: count for key, count in bigrams.items() if key[2].lower() != key[2].upper()}
    capitals, spellings, pairs = (defaultdict[str, dict](Counter) for _ in range(3))
    for (left, gap, right), count in cased.items():
        if not left or (left in SENTENCE_TERMINATORS and gap):
            capitals[left][right[0].isupper()] += count
            # At the start of a sentence, only a capital after the first letter is informative.
            spellings[right.lower()][right if right[1:] != right[1:].lower() else ""] += 1e-6
        else:
            spellings[right.lower()][right] += count
            pairs[f"{left} {right}".lower()][f"{left} {right}"] += count
    tokenizer.capitalize_after = _select_majorities(capitals)
    tokenizer.spellings = {
        token: spelling
        for token, spelling in _select_majorities(spellings).items()
        if spelling not in ("", token)
    }
    for pair, spelling in _select_majorities(pairs).items():
        left, right = spelling.split(" ")
        default = [tokenizer.spellings.get(token, token) for token in pair.split(" ")]
        # A capital in `left` alone may be the start of a sentence rather than of a name.
        if pairs[pair][spelling] > 1 and right != right.lower() and [left, right] != default:
            tokenizer.pair_spellings[pair] = spelling


def _learn_spacing(tokenizer: Tokenizer, bigrams: _Bigrams) -> None:
    classes, pairs = (defaultdict[str, Counter[bool]](Counter) for _ in range(2))
    for (left, gap, right), count in bigrams.items():
        if left:
            key = f"{get_token_class(left)} {get_token_class(right)}".lower()
            classes[key][bool(gap)] += count
            if key != "a a":
                pairs[f"{key} {left} {right}".lower()][bool(gap)] += count
    tokenizer.spaces = _select_majorities(classes)
    for pair, has_space in _select_majorities(pairs).items():
        # Without this threshold, an inconsistent corpus would produce arbitrary exceptions.
        is_consistent = pairs[pair][has_space] > 1 + 9 * pairs[pair][not has_space]
        key, _, right = pair.rsplit(" ", 2)
        if (
            is_consistent
            and right not in {*SENTENCE_TERMINATORS, ","}
            and has_space != tokenizer.spaces[key]
        ):
            tokenizer.spaces[pair] = has_space


def _select_majorities(votes: Mapping[str, Mapping]) -> dict:
    return {key: max(counts, key=counts.__getitem__) for key, counts in votes.items()}
