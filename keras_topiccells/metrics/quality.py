"""Metrics that need no dialogue act: BLEU, topic coverage, distinct-n and perplexity."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from keras_topiccells.text.tokens import compile_pattern, list_ngrams, tokenize_text
from keras_topiccells.text.topics import missing_topics, parse_topics

# Scripts without spaces between words, other than Han, which sacrebleu's "zh" tokenizer splits.
# Line_Break=SA is Unicode's class for Thai, Lao, Khmer, Myanmar and the Tai scripts.
_UNSPACED_CHARACTER = (
    r"[\p{Line_Break=SA}\p{Hiragana}\p{Katakana}ー\p{Tibetan}\p{Yi}"
    r"\p{Javanese}\p{Balinese}\p{Buginese}\p{Batak}]"
)


def bleu(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Return sacrebleu's case-insensitive corpus BLEU-4, from 0 to 100.

    Scripts without spaces, such as Chinese, Japanese and Thai, are scored by characters if they
    make up over a quarter of the references.

    Args:
        outputs: one text for each input.
        references: all the reference texts of each input; their number may vary.

    >>> round(bleu(["The dog runs home."], [["A cat sleeps.", "the dog runs home ."]]))
    100
    """
    from sacrebleu.metrics import BLEU  # imported on demand, to keep start-up fast

    if len(outputs) != len(references) or not outputs:
        raise ValueError(
            "`outputs` and `references` need one entry for each input, and at least one; "
            f"got {len(outputs)} and {len(references)}."
        )
    if any(isinstance(texts, str) or not texts for texts in references):
        raise ValueError("Each entry of `references` must be a list of at least one text.")
    sample = "".join(texts[0] for texts in references)
    unspaced_count = len(compile_pattern(rf"\p{{Han}}|{_UNSPACED_CHARACTER}").findall(sample))
    if is_unspaced := 4 * unspaced_count > len(sample):
        outputs, *references = map(_separate_characters, [outputs, *references])
    metric = BLEU(lowercase=True, force=True, tokenize="zh" if is_unspaced else "13a")
    return metric.corpus_score(list(outputs), list(zip_longest(*references))).score


def _separate_characters(texts: Sequence[str]) -> list[str]:
    return [compile_pattern(_UNSPACED_CHARACTER).sub(r" \g<0> ", text) for text in texts]


def topic_coverage(topics: Sequence[object], texts: Sequence[str]) -> float:
    """Return the fraction of all topics that occur in the text of their input.

    >>> topic_coverage(["dog ball", ["春风", "江南"]], ["Two dogs play.", "春风又绿江南岸"])
    0.75
    """
    if len(topics) != len(texts) or not texts:
        raise ValueError(
            "`topics` and `texts` need one entry for each input, and at least one; "
            f"got {len(topics)} and {len(texts)}."
        )
    missing_count = sum(map(len, map(missing_topics, topics, texts)))
    return 1 - missing_count / sum(len(parse_topics(value)) for value in topics)


def diversity(texts: Iterable[str], n: int = 2) -> float:
    """Return distinct-n: the number of distinct n-grams in `texts` over the number of all.

    >>> diversity(["a b c", "a b d"])
    0.75
    """
    ngrams = [ngram for tokens in map(tokenize_text, texts) for ngram in list_ngrams(tokens, n)]
    return len(set(ngrams)) / max(len(ngrams), 1)


def perplexity(loss: float, tokens: int) -> float:
    """Return `exp(loss / tokens)`, where `loss` is the negative log-likelihood of all the tokens.

    >>> round(perplexity(3 * math.log(10), 3), 6)
    10.0
    """
    return math.exp(min(loss / tokens, 700.0))  # `exp` overflows above 709
