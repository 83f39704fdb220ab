"""Deciding which slot values the texts of a corpus paraphrase.

A paraphrased value is saved with the model. A column that the texts do not express, such as
e-mail addresses, must therefore not be classified as paraphrased.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

from keras_topiccells.text.acts import get_special_value, normalize_key
from keras_topiccells.text.delexicalization import Grammar, delexicalize_tokens
from keras_topiccells.text.inventory import AlignedExample
from keras_topiccells.text.learning.slot_classifier import build_ngram_index
from keras_topiccells.text.tokens import tokenize_text

SlotValue = tuple[str, str]

MAX_SAMPLE_SIZE = 8000  # more texts cost time and barely change the statistics
_COPIED_FRACTION = 0.85  # a value is copied if this fraction of its texts has it verbatim
_MIN_VERBATIM_FRACTION = 0.2  # below it, verbatim occurrences of a value may be coincidence
_SIGNIFICANCE_MARGIN = 8.0  # added to the G statistic that chance gives the best of all n-grams
_CONFOUNDER_RATIO = 2.0
_MIN_WORD_OVERLAP = 0.25
_ADDRESS = re.compile(r"(?<!\S)\S*(@|://)\S*")  # sharing a word with an address does not express it


def find_paraphrased_values(
    examples: Sequence[AlignedExample], boolean_slots: Collection[str]
) -> dict[str, list[str]]:
    """Return the value of `Inventory.paraphrased`."""
    counts, miss_counts = (defaultdict[str, Counter[str]](Counter) for _ in range(2))
    for example in examples:
        for (name, value), starts in zip(example.act.slots, example.starts):
            if not get_special_value(value) and (slot := normalize_key(name)) not in boolean_slots:
                counts[slot][value.lower()] += 1
                miss_counts[slot][value.lower()] += not starts
    candidates = {
        slot: values
        for slot in counts
        if (values := _list_candidates(counts[slot], miss_counts[slot]))
    }
    uncopied = {slot for slot in candidates if 2 * miss_counts[slot].total() > counts[slot].total()}
    if not uncopied:
        return candidates

    # The values of a slot that is rarely verbatim are kept only if the texts express them.
    sample = examples[:: 1 + len(examples) // MAX_SAMPLE_SIZE]
    slot_values = [
        {("", normalize_key(act.type)), *((normalize_key(n), v.lower()) for n, v in act.slots)}
        for act, *_ in sample
    ]
    texts = list(map(_mask_values, sample))
    associated = _find_associated_values(texts, slot_values, uncopied)
    for slot in uncopied - _find_reworded_slots(texts, slot_values, uncopied):
        expressed = [
            value
            for value in candidates[slot]
            if (slot, value) in associated
            or counts[slot][value] - miss_counts[slot][value]
            >= _MIN_VERBATIM_FRACTION * counts[slot][value]
        ]
        # If half of the values are expressed, the others are assumed to be too rare to test.
        if 2 * len(expressed) < len(candidates[slot]):
            is_majority = 2 * sum(counts[slot][v] for v in expressed) >= counts[slot].total()
            candidates[slot] = expressed if is_majority else []
    return candidates


def _list_candidates(counts: Counter[str], miss_counts: Counter[str]) -> list[str]:
    """Return the values of one slot that their texts systematically do not have verbatim."""
    total = counts.total()
    verbatim_fraction = 1 - miss_counts.total() / total
    # In a slot of names or numbers, a few misses are writers' errors rather than paraphrases.
    threshold = 0.5 if verbatim_fraction > 0.95 else _COPIED_FRACTION
    return [
        value
        for value, count in sorted(counts.items())
        if (verbatim_fraction < 0.5 or (miss_counts[value] >= 3 and count >= 0.05 * total))
        and 1 - miss_counts[value] / count < threshold
    ]


def _mask_values(example: AlignedExample) -> list[str]:
    """Return the tokens of the text, with a placeholder for each verbatim value."""
    spans = [
        (start, length, "")
        for length, starts in zip(example.lengths, example.starts)
        for start in starts
    ]
    return delexicalize_tokens(example.tokens, spans, Grammar())


def _find_reworded_slots(
    texts: Sequence[Sequence[str]],
    slot_values: Sequence[Collection[SlotValue]],
    candidate_slots: Collection[str],
) -> set[str]:
    """Return the `candidate_slots` whose values share words with their own texts.

    Texts reorder or reformat lists, ranges and dates, each of which may occur only once. The
    overlap counts only as far as it exceeds the frequency of those words in all texts. The
    arguments are those of `_find_associated_values`.
    """
    token_sets = list(map(set, texts))
    text_counts = Counter(token for tokens in token_sets for token in tokens)
    overlaps = defaultdict(list)
    for tokens, pairs in zip(token_sets, slot_values):
        for slot, value in pairs:
            if slot in candidate_slots:
                words = [
                    word for word in tokenize_text(_ADDRESS.sub("", value)) if word[0].isalnum()
                ]
                excess = sum((word in tokens) - text_counts[word] / len(texts) for word in words)
                overlaps[slot].append(excess / max(len(words), 1))
    return {slot for slot, each in overlaps.items() if fmean(each) >= _MIN_WORD_OVERLAP}


def _find_associated_values(
    texts: Sequence[Sequence[str]],
    slot_values: Sequence[Collection[SlotValue]],
    candidate_slots: Collection[str],
) -> set[SlotValue]:
    """Return the values of `candidate_slots` that predict an n-gram of the texts, by a G-test.

    An n-gram does not count if another slot explains it: a value of a slot outside
    `candidate_slots` that predicts it as well, or any value that predicts it much better.

    Args:
        texts: the tokens of each text, without copied values.
        slot_values: the values of each text's input.
    """
    value_counts = Counter(pair for pairs in slot_values for pair in pairs)
    index = build_ngram_index(texts)
    threshold = 2 * math.log(len(index) + 1) + _SIGNIFICANCE_MARGIN
    associated = set()
    for text_indices in index.values():
        joint_counts = Counter(pair for i in text_indices for pair in slot_values[i])
        scores = {
            pair: _compute_g_statistic(count, value_counts[pair], len(text_indices), len(texts))
            for pair, count in joint_counts.items()
            if count > 1
        }
        for (slot, value), score in scores.items():
            confounder_scores = (
                other_score / (_CONFOUNDER_RATIO if other_slot in candidate_slots else 1)
                for (other_slot, _), other_score in scores.items()
                if other_slot != slot
            )
            if (
                slot in candidate_slots
                and score >= threshold
                and all(score > each for each in confounder_scores)
            ):
                associated.add((slot, value))
    return associated


def _compute_g_statistic(joint_count: int, value_count: int, ngram_count: int, total: int) -> float:
    """Return the log-likelihood ratio of a 2x2 contingency table; 0 for a negative association."""
    if joint_count * total <= value_count * ngram_count:
        return 0.0

    def sum_x_log_x(*counts: int) -> float:
        return sum(count * math.log(count) for count in counts if count)

    value_only, ngram_only = value_count - joint_count, ngram_count - joint_count
    cells = sum_x_log_x(joint_count, value_only, ngram_only, total - value_count - ngram_only)
    margins = sum_x_log_x(value_count, total - value_count, ngram_count, total - ngram_count)
    return 2 * (cells - margins + sum_x_log_x(total))
