"""Training a slot classifier: selection of trigger n-grams, and logistic regression."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_topiccells.backend.numpy_namespace import softmax
from keras_topiccells.text.slot_errors import (
    MIN_PROBABILITY,
    NULL_CLASS,
    SlotClassifier,
    extract_features,
    slice_context,
)

_MIN_LIKELIHOOD_RATIO = 8  # of a trigger, between texts with and without the slot
_MIN_RECALL = 0.7
_MAX_TRIGGERS = 30
_MIN_MENTIONS = 20  # of a trigger, to test whether it is spurious
_STEP_COUNT, _LEARNING_RATE, _L2_PENALTY = 40, 0.5, 0.5

NgramIndex = Mapping[str, set[int]]


class Sample(NamedTuple):
    """A text, its act type, and its values of one slot, which are empty if the slot is absent."""

    tokens: Sequence[str]
    act_type: str
    values: Sequence[str]


def build_ngram_index(texts: Sequence[Sequence[str]]) -> NgramIndex:
    """Map each unigram and bigram that could be a trigger to the indices of its texts."""
    index = defaultdict(set)
    for text_id, tokens in enumerate(texts):
        for ngram in [*tokens, *map(" ".join, zip(tokens, tokens[1:]))]:
            index[ngram].add(text_id)
    return {ngram: ids for ngram, ids in index.items() if len(ids) > 1 and "{" not in ngram}


def learn_slot_classifier(
    slot: str, samples: Mapping[int, Sample], index: NgramIndex
) -> SlotClassifier:
    """Train on texts with and without `slot`. The keys of `samples` are text indices of `index`."""
    counts = Counter(value for sample in samples.values() for value in sample.values)
    positives = {text_id: sample for text_id, sample in samples.items() if sample.values}
    triggers, name_triggers = _select_triggers([], samples, index), []
    unigrams = [trigger for trigger in triggers if " " not in trigger]
    if len(positives.keys() & _find_texts(unigrams, index)) < _MIN_RECALL * len(positives):
        # No unigram is discriminative, as when the values are rare and their word has other uses.
        name_triggers = _find_name_trigger(slot, set(positives), samples.keys() - positives, index)
        triggers = _select_triggers(name_triggers, samples, index) if name_triggers else triggers
    classifier = SlotClassifier(triggers, [NULL_CLASS, *sorted(counts)])
    triggered = [samples[i] for i in sorted(samples.keys() & _find_texts(triggers, index))]
    classifier.weights = _fit_weights(classifier, triggered)
    spurious = _find_spurious_triggers(classifier, positives.values(), counts) - {*name_triggers}
    classifier.triggers = [trigger for trigger in triggers if trigger not in spurious]

    marked, detected, mention_counts = Counter[str](), Counter[str](), []
    for tokens, act_type, values in positives.values():
        if mentions := classifier.classify_mentions(tokens, act_type):
            marked.update(values)
            detected.update(
                value
                for value in values
                if any(mention.probabilities[value] >= MIN_PROBABILITY for mention in mentions)
            )
            mention_counts.append(len(mentions) / len(values))
    return SlotClassifier(
        classifier.triggers,
        classifier.classes,
        classifier.weights,
        reliable_values=[v for v in sorted(counts) if detected[v] >= _MIN_RECALL * counts[v] + 1],
        unmarked_values=[v for v in sorted(counts) if marked[v] < counts[v] / 2],
        max_mentions=int(np.ceil(np.quantile(mention_counts or [1], 0.85))),
    )


def _find_spurious_triggers(
    classifier: SlotClassifier, samples: Collection[Sample], counts: Counter[str]
) -> set[str]:
    """Return the triggers that co-occur with the slot but predict its value no better than chance.

    They arise when one writer uses a fixed phrase whenever they omit the slot.
    """
    margins = defaultdict(list)
    for tokens, act_type, values in samples:
        prior = sum(counts[value] for value in values) / counts.total()
        for mention in classifier.classify_mentions(tokens, act_type):
            probability = sum(mention.probabilities[value] for value in values)
            margins[mention.trigger].append(probability - min(prior + 0.1, 0.6))
    return {
        trigger for trigger, each in margins.items() if len(each) >= _MIN_MENTIONS and sum(each) < 0
    }


def _find_texts(triggers: Sequence[str], index: NgramIndex) -> set[int]:
    return set().union(*map(index.__getitem__, triggers))


def _find_name_trigger(
    slot: str, positives: set[int], negatives: set[int], index: NgramIndex
) -> list[str]:
    """Return the longest prefix of `slot` that is in most `positives` and not most `negatives`."""
    prefixes = [slot[:end] for end in range(len(slot), min(len(slot), 3) - 1, -1)]
    return [
        ngram
        for prefix in prefixes
        for ngram in (prefix, " ".join(prefix))  # Chinese is split into characters
        if len(positives.intersection(index.get(ngram, ()))) > len(positives) / 2
        and len(negatives & index[ngram]) <= len(negatives) / 2
    ][:1]


def _select_triggers(
    initial: list[str], samples: Mapping[int, Sample], index: NgramIndex
) -> list[str]:
    """Greedily cover the texts that have the slot with triggers: for any value, then for each."""
    ids_by_value = defaultdict(set)
    for text_id, sample in samples.items():
        for value in sample.values:
            ids_by_value[value].add(text_id)
    triggers, covered = list(initial), _find_texts(initial, index)
    targets = [
        (set().union(*ids_by_value.values()), 1.0),
        *((ids, _MIN_RECALL) for ids in ids_by_value.values()),
    ]
    for positives, recall in targets:
        negatives, min_hits = samples.keys() - positives, max(2, 0.01 * len(positives))
        false_positives: dict[str, int] = {}
        while len(triggers) < _MAX_TRIGGERS and len(positives & covered) < recall * len(positives):
            uncovered, gains = positives - covered, {}
            false_positives = false_positives or {
                ngram: len(ids & negatives)
                for ngram, ids in index.items()
                if len(ids & uncovered) >= min_hits
            }
            for ngram, errors in false_positives.items():
                hits = len(index[ngram] & uncovered)
                threshold = _MIN_LIKELIHOOD_RATIO * len(uncovered) * (errors + 0.25)
                if hits * (len(negatives) + 1) >= threshold and hits >= max(min_hits, errors):
                    # A bigram is penalized, since a unigram generalizes to more texts.
                    gains[ngram] = hits * (hits / (hits + errors)) ** 2 * (1 - 0.2 * (" " in ngram))
            if not gains:
                break
            triggers.append(max(gains, key=lambda ngram: (gains[ngram], len(ngram))))
            covered |= index[triggers[-1]]
    return triggers


def _fit_weights(classifier: SlotClassifier, samples: Sequence[Sample]) -> dict[str, list[float]]:
    """Maximize the total probability of each mention's true classes, with AdaGrad."""
    contexts, targets = [], []
    for tokens, act_type, values in samples:
        for position in classifier.find_triggers(tokens):
            contexts.append(extract_features(*slice_context(tokens, position), act_type))
            targets.append([name in (values or [NULL_CLASS]) for name in classifier.classes])
    if not contexts:
        return {}
    counts = Counter(feature for context in contexts for feature in context)
    ids = {name: i for i, name in enumerate(n for n, count in counts.items() if count > 1 or not n)}
    rows, columns = np.transpose(
        [(row, ids[name]) for row, names in enumerate(contexts) for name in names if name in ids]
    )
    is_target, weights = np.array(targets), np.zeros((len(classifier.classes), len(ids)))
    accumulator = np.ones_like(weights)
    for _ in range(_STEP_COUNT):
        logits = np.stack([np.bincount(rows, each[columns], len(targets)) for each in weights], 1)
        errors = softmax(logits) - softmax(np.where(is_target, logits, -np.inf))
        gradient = _L2_PENALTY * weights + [np.bincount(columns, each[rows]) for each in errors.T]
        accumulator += gradient**2
        weights -= _LEARNING_RATE * gradient / np.sqrt(accumulator)
    return {name: each for name, each in zip(ids, weights.T.round(2).tolist()) if any(each)}
