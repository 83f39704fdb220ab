"""Checking a delexicalized text against its act.

A copied value is checked by its placeholder, and a paraphrased one by a slot classifier.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct, field

from keras_topiccells.text.acts import DONT_CARE, NONE, REQUESTED
from keras_topiccells.text.delexicalization import (
    COPIED,
    DelexicalizedAct,
    SlotValuePair,
    find_entity_index,
    format_placeholder,
)

NULL_CLASS = ""  # the class of a trigger that does not refer to the slot
MIN_PROBABILITY = 0.3  # of a value, for a mention to realize it
_CONTRADICTION_THRESHOLD = 0.15  # a mention is an error if the expected classes sum to less


class Mention(NamedTuple):
    """An occurrence of a trigger n-gram, with the probability of each class."""

    position: int
    trigger: str
    probabilities: dict[str, float]


class SlotClassifier(Struct, dict=True):
    """Predicts which values of one slot a text paraphrases.

    Trigger n-grams ("kids", "children") locate the mentions of the slot. A logistic regression on
    the context of each mention ("does not allow") predicts its value.

    Attributes:
        triggers: unigrams and bigrams.
        classes: `NULL_CLASS`, then the values.
        weights: for each context feature, its weight for each class.
        reliable_values: the values that are detected in most of their training texts.
        unmarked_values: the values that usually occur without a trigger, and cannot be checked.
        max_mentions: the 85th percentile of the number of mentions for one value.
    """

    # `name` is the key in a saved generator.
    triggers: list[str] = field(name="anchors")
    classes: list[str] = field(name="values")
    weights: dict[str, list[float]] = field(default_factory=dict)
    reliable_values: list[str] = field(default_factory=list, name="reliable")
    unmarked_values: list[str] = field(default_factory=list, name="unmarked")
    max_mentions: int = field(default=1, name="most_mentions")

    @cached_property
    def final_tokens(self) -> frozenset[str]:
        """The last token of each trigger. A text without any of them has no mention."""
        return frozenset(trigger.split()[-1] for trigger in self.triggers)

    def find_triggers(self, tokens: Sequence[str]) -> dict[int, str]:
        """Return the triggers in `tokens` by the position of their last token, unigrams first."""
        positions = [i for i, token in enumerate(tokens) if token in self.final_tokens]
        triggers = {i: tokens[i] for i in positions if tokens[i] in self.triggers}
        for i in positions:
            bigram = f"{tokens[i - 1]} {tokens[i]}"
            if i and bigram in self.triggers and triggers.keys().isdisjoint((i - 1, i)):
                triggers[i] = bigram
        return triggers

    def classify_mentions(self, tokens: Sequence[str], act_type: str) -> list[Mention]:
        """Return each mention of the slot in `tokens`."""
        return [
            Mention(i, trigger, self._cached_predict(*slice_context(tokens, i), act_type))
            for i, trigger in self.find_triggers(tokens).items()
        ]

    @cached_property
    def _cached_predict(self) -> Callable[..., dict[str, float]]:
        # The candidates of a beam search share most of their contexts.
        return lru_cache(maxsize=1024)(self._predict_probabilities)

    def _predict_probabilities(
        self, left: Sequence[str], token: str, right: Sequence[str], act_type: str
    ) -> dict[str, float]:
        # For so few classes, plain Python is several times faster than NumPy.
        rows = filter(None, map(self.weights.get, extract_features(left, token, right, act_type)))
        logits = list(map(sum, zip([0.0] * len(self.classes), *rows)))
        max_logit = max(logits)
        exponentials = [math.exp(logit - max_logit) for logit in logits]
        total = sum(exponentials)
        return {name: each / total for name, each in zip(self.classes, exponentials)}


def slice_context(tokens: Sequence[str], i: int) -> tuple[Sequence[str], str, Sequence[str]]:
    """Return the 8 tokens before position `i`, the token at it, and the 6 after it."""
    return tuple(tokens[max(i - 8, 0) : i]), tokens[i], tuple(tokens[i + 1 : i + 7])


def extract_features(
    left: Sequence[str], token: str, right: Sequence[str], act_type: str
) -> list[str]:
    """Return the features of a mention: adjacent n-grams, and the words of several windows."""
    features = [
        "",  # the bias
        f"({act_type})",
        *[" ".join([*left[len(left) - n :], f"[{token}]"]) for n in range(4)],
        *[" ".join([f"[{token}]", *right[:n]]) for n in (1, 2)],
        *[f"{word} ." for word in left[-2:]],
        *[f"{word} .." for word in left[-4:]],
        *[f"{word} ..." for word in left],
        *[f". {word}" for word in right[:3]],
        *[f"... {word}" for word in right],
    ]
    return list(dict.fromkeys(features))


class SlotErrors(NamedTuple):
    """The errors of one text.

    Attributes:
        missing: the pairs that it omits or assigns to the wrong entity.
        added_count: the number of repeated, contradicted and unrequested slots.
    """

    missing: list[SlotValuePair]
    added_count: int

    @property
    def total(self) -> int:
        return len(self.missing) + self.added_count


def find_slot_errors(
    act: DelexicalizedAct,
    tokens: Sequence[str],
    classifiers: Mapping[str, SlotClassifier],
    is_reference: bool = False,
) -> SlotErrors:
    """Check the delexicalized `tokens` against `act`.

    Args:
        is_reference: the text is human-written, so a mention of a slot suffices for a value that
            its classifier does not predict reliably.
    """
    positions = defaultdict(list)
    for position in [i for i, token in enumerate(tokens) if "{" in token]:
        positions[tokens[position]].append(position)
    name_positions = list(positions[format_placeholder(act.entity_slot)])

    def is_entity_match(pair: SlotValuePair, position: int) -> bool:
        return (
            not (pair.has_entity and name_positions)
            or find_entity_index(position, name_positions) == pair.ordinal
        )

    missing, unused = [], {}
    for pair in act.pairs:
        if pair.value == COPIED:
            occurrences = unused[pair.slot] = positions[format_placeholder(pair.slot)]
            if not occurrences or not is_entity_match(pair, occurrences.pop(0)):
                missing.append(pair)
    added_count = sum(map(len, unused.values()))

    paraphrased_slots = {pair.slot for pair in act.pairs if pair.value != COPIED}
    for slot, classifier in classifiers.items():
        if slot not in paraphrased_slots and (
            slot in unused or classifier.final_tokens.isdisjoint(tokens)
        ):
            continue
        expected = act.get_expected_classes(slot)
        mentions = classifier.classify_mentions(tokens, act.type)
        for pair, value in expected.items():
            matching = [m.probabilities for m in mentions if is_entity_match(pair, m.position)]
            is_assertion = value not in (REQUESTED, DONT_CARE, NONE) and "|" not in value
            if value in classifier.reliable_values or (is_assertion and not is_reference):
                is_realized = any(each.get(value, 0) >= MIN_PROBABILITY for each in matching)
            else:  # For a rare or unseen value, only the mention of its slot can be checked.
                is_realized = value in classifier.unmarked_values or bool(matching)
            if not is_realized:
                missing.append(pair)
        if set(expected.values()).issubset(classifier.reliable_values):
            allowed = {NULL_CLASS, *expected.values()}
            totals = (sum(map(m.probabilities.__getitem__, allowed)) for m in mentions)
            added_count += any(total < _CONTRADICTION_THRESHOLD for total in totals)
        mention_count = sum(m.probabilities[NULL_CLASS] < MIN_PROBABILITY for m in mentions)
        added_count += bool(expected) and mention_count > classifier.max_mentions * len(expected)
    return SlotErrors(missing, added_count)
