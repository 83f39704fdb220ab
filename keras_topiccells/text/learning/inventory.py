"""Learning an `Inventory` from aligned examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from keras_topiccells.text.acts import Act, get_special_value, normalize_key
from keras_topiccells.text.delexicalization import COPIED, Grammar
from keras_topiccells.text.inventory import BOOLEAN_LETTERS, AlignedExample, Inventory
from keras_topiccells.text.learning.paraphrases import MAX_SAMPLE_SIZE, find_paraphrased_values
from keras_topiccells.text.learning.slot_classifier import (
    Sample,
    build_ngram_index,
    learn_slot_classifier,
)

MAX_FEATURES = 2000
_MIN_ACT_COUNT = 10  # distinct acts of a type, for the slots that all have to count as required


def learn_inventory(examples: Sequence[AlignedExample]) -> Inventory:
    """Return the inventory of `examples`, or raise ValueError if it exceeds `MAX_FEATURES`."""
    acts = list(dict.fromkeys(example.act for example in examples))
    boolean_slots = _find_boolean_slots(acts)
    inventory = Inventory(
        # The first spelling of each name is kept.
        types={normalize_key(act.type): act.type for act, *_ in reversed(examples)},
        slots={
            normalize_key(name): name for act, *_ in reversed(examples) for name, _ in act.slots
        },
        paraphrased=find_paraphrased_values(examples, boolean_slots),
        boolean_slots=boolean_slots,
        required_slots=_find_required_slots(acts),
        grammar=Grammar.from_corpus([example.tokens for example in examples]),
    )
    delexicalized = list(map(inventory.delexicalize_example, examples))
    copy_variants = [
        inventory.delexicalize_example(example, indices)
        for example in examples
        if (indices := inventory.find_copyable_indices(example))
    ]
    pairs = {pair for example in delexicalized + copy_variants for pair in example.act.pairs}
    inventory.features = sorted({name for pair in pairs for name in pair.feature_names})
    if (size := len(inventory.features) + len(inventory.types)) > MAX_FEATURES:
        slot, count = Counter(pair.slot for pair in pairs).most_common(1)[0]
        raise ValueError(
            f"The data has {size} act types, slots and paraphrased values, over the limit of "
            f"{MAX_FEATURES}; the slot {slot!r} has {count}. Remove slots that the texts omit."
        )

    subset = delexicalized[:: 1 + len(delexicalized) // MAX_SAMPLE_SIZE]
    x = np.stack([inventory.make_action_vector(example.act) for example in subset])
    y = [len(example.tokens) for example in subset]
    inventory.length_weights = np.linalg.solve(x.T @ x + np.eye(len(x.T)), y @ x).round(2).tolist()

    index = build_ngram_index([example.tokens for example in subset])
    for slot in sorted({pair.slot for pair in pairs if pair.value != COPIED}):
        # Texts that copy the value share words with those that paraphrase it, so they are
        # negative samples only if every text has the slot.
        is_universal = all(any(pair.slot == slot for pair in act.pairs) for act, *_ in subset)
        samples = {
            i: Sample(tokens, act.type, [*dict.fromkeys(act.get_expected_classes(slot).values())])
            for i, (act, tokens, *_) in enumerate(subset)
            if is_universal or {pair.value for pair in act.pairs if pair.slot == slot} != {COPIED}
        }
        inventory.classifiers[slot] = learn_slot_classifier(slot, samples, index)
    return inventory


def _find_boolean_slots(acts: Sequence[Act]) -> list[str]:
    slots = {(normalize_key(name), value.lower()) for act in acts for name, value in act.slots}
    others = {
        key for key, value in slots if not get_special_value(BOOLEAN_LETTERS.get(value, value))
    }
    return sorted({key for key, _ in slots} - others)


def _find_required_slots(acts: Sequence[Act]) -> dict[str, list[str]]:
    slot_sets = defaultdict(list)
    for act in acts:
        slot_sets[normalize_key(act.type)].append({normalize_key(slot.name) for slot in act.slots})
    return {
        act_type: sorted(set.intersection(*sets))
        for act_type, sets in slot_sets.items()
        if len(sets) >= _MIN_ACT_COUNT
    }
