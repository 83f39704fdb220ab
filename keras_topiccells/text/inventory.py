"""The act types, slots and values of a corpus, and the encoding of acts in those terms."""

from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from keras_topiccells.text.acts import (
    NO,
    NONE,
    REQUESTED,
    YES,
    Act,
    Slot,
    assign_entities,
    get_special_value,
    normalize_key,
)
from keras_topiccells.text.delexicalization import (
    COPIED,
    DelexicalizedAct,
    Grammar,
    SlotValuePair,
    delexicalize_tokens,
    find_entity_index,
    find_value_positions,
    format_placeholder,
    normalize_numbers,
)
from keras_topiccells.text.slot_errors import SlotClassifier

BOOLEAN_LETTERS = {"y": YES, "n": NO}


class EncodedAct(NamedTuple):
    """An input act, in terms of the features that a model has.

    Attributes:
        source_slots: the input's slots for each pair of `act`.
        unsupported_slots: the input's slots for which the model has no feature.
    """

    act: DelexicalizedAct
    source_slots: dict[SlotValuePair, list[Slot]]
    unsupported_slots: list[Slot]

    def values(self) -> dict[str, list[str]]:
        """Return the text for each occurrence of each placeholder."""
        values: dict[str, list[str]] = {}
        for pair, slots in sorted(self.source_slots.items()):
            if pair.value == COPIED:
                text = ", ".join(slot.value for slot in slots)
                values.setdefault(format_placeholder(pair.slot), []).append(text)
        return values


class AlignedExample(NamedTuple):
    """An act and its text's tokens, with the token count and start positions of each value."""

    act: Act
    tokens: list[str]
    lengths: list[int]
    starts: list[list[int]]


def align(
    pairs: Iterable[tuple[Act, str]], split: Callable[[str], list[str]]
) -> list[AlignedExample]:
    """Locate the values of each act in its text. `split` tokenizes a text or a value."""
    tokenize_value = cache(lambda value: [] if get_special_value(value) else split(value))
    examples = []
    for act, text in pairs:
        values = [tokenize_value(slot.value) for slot in act.slots]
        tokens = normalize_numbers(split(text), values)
        starts = find_value_positions(tokens, values)
        examples.append(AlignedExample(act, tokens, list(map(len, values)), starts))
    return examples


class DelexicalizedExample(NamedTuple):
    """A delexicalized text, and its act without the copied values that the text lacks.

    Attributes:
        absent_count: the number of those values.
        misplaced_pairs: the copied pairs whose values the text assigns to another entity.
    """

    act: DelexicalizedAct
    tokens: list[str]
    absent_count: int
    misplaced_pairs: list[SlotValuePair]


class Inventory(Struct, dict=True):
    """The act types, slots and values that a generator supports.

    Attributes:
        types, slots: their names as written in the training data, by `normalize_key`.
        paraphrased: for each slot, the values that texts paraphrase. Special values such as yes
            and no always are. Any other value, seen or not, is copied. An empty list marks a slot
            that the texts neither copy nor paraphrase, and whose values are not stored.
        features: the names of the action vector's entries for slot-value pairs.
        classifiers: a classifier for each slot that has paraphrased values.
        length_weights: the ridge regression coefficients of text length on the action vector.
        boolean_slots: the slots with only special values, in which Y and N are yes and no.
        required_slots: for each type, the slots that all its training acts have.
    """

    # `name` is the key in a saved generator.
    types: dict[str, str] = field(default_factory=dict)
    slots: dict[str, str] = field(default_factory=dict)
    paraphrased: dict[str, list[str]] = field(default_factory=dict)
    grammar: Grammar = field(default_factory=Grammar)
    features: list[str] = field(default_factory=list)
    classifiers: dict[str, SlotClassifier] = field(default_factory=dict, name="cues")
    length_weights: list[float] = field(default_factory=list, name="lengths")
    boolean_slots: list[str] = field(default_factory=list, name="switches")
    required_slots: dict[str, list[str]] = field(default_factory=dict, name="constant")

    @staticmethod
    def learn(examples: Sequence[AlignedExample]) -> "Inventory":
        """Learn an inventory from the result of `align`.

        >>> from keras_topiccells.text.acts import parse_act
        >>> rows = [(f"name[A{n}], price[low]", f"A{n} is cheap") for n in range(9)]
        >>> rows += [(f"name[B{n}]", f"Try B{n}") for n in range(9)]
        >>> inventory = Inventory.learn(align([(parse_act(a), t) for a, t in rows], str.split))
        >>> inventory.paraphrased, inventory.features
        ({'price': ['low']}, ['price=*', 'price=low', '{name}'])
        """
        from keras_topiccells.text.learning.inventory import learn_inventory  # training only

        return learn_inventory(examples)

    @cached_property
    def labels(self) -> list[str]:
        """The name of each entry of the action vector: the noise flag, types, then `features`."""
        return ["(loose)", *(f"{name}()" for name in self.types), *self.features]

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {label: column for column, label in enumerate(self.labels)}

    def make_action_vector(self, act: DelexicalizedAct, is_noisy: bool = False) -> np.ndarray:
        """Return the multi-hot vector of `act`.

        Args:
            is_noisy: marks a training text that deviates from its act. The model then learns
                wording from that text, and does not reproduce its errors in generation.
        """
        vector = np.zeros(len(self.labels), np.float32)
        vector[[self._columns[name] for name in act.list_labels() if name in self._columns]] = 1
        vector[0] = is_noisy
        return vector

    def predict_length(self, act: DelexicalizedAct) -> float:
        """Return the expected token count of a training text for `act`."""
        return float(self.make_action_vector(act) @ self.length_weights)

    def is_copied(self, slot: Slot) -> bool:
        """Whether the value of `slot` is copied into the text, rather than paraphrased."""
        return self._encode_value(slot) == COPIED

    def check_act(self, act: Act) -> None:
        """Raise ValueError if the type or a slot of `act` is unknown."""
        slot_names = [("slot", slot.name, self.slots) for slot in act.slots]
        for role, name, known in [("act type", act.type, self.types), *slot_names]:
            if (key := normalize_key(name)) not in known:
                nearest = ", ".join(repr(known[k]) for k in get_close_matches(key, known, cutoff=0))
                remedy = f"The nearest known: {nearest}." if nearest else "Remove it."
                raise ValueError(f"the training data had no {role} {name!r:.60}. {remedy}")

    def find_omitted_slots(self, act: Act) -> list[str]:
        """Return the slots that `act` lacks and that all training acts of its type have."""
        provided = {normalize_key(slot.name) for slot in act.slots}
        return [
            self.slots[slot]
            for slot in self.required_slots.get(normalize_key(act.type), ())
            if slot not in provided and not self._is_unexpressed(slot)
        ]

    def find_undetectable_slots(self) -> list[str]:
        """Return the slots that are never copied, and most of whose values have no trigger."""
        unmarked = [
            slot
            for slot, classifier in self.classifiers.items()
            if 2 * len(classifier.unmarked_values) >= len(classifier.classes)
        ]
        slots = dict.fromkeys([*unmarked, *filter(self._is_unexpressed, self.slots)])
        return [self.slots[slot] for slot in slots if format_placeholder(slot) not in self._columns]

    def _is_unexpressed(self, slot: str) -> bool:
        return self.paraphrased.get(slot) == []

    def _encode_value(self, slot: Slot) -> str:
        """Return the special or paraphrased value of `slot`, or `COPIED`."""
        key, value = normalize_key(slot.name), slot.value.lower()
        if key in self.boolean_slots:
            value = BOOLEAN_LETTERS.get(value, value)
        return get_special_value(value) or (
            value if value in self.paraphrased.get(key, ()) else COPIED
        )

    def find_copyable_indices(self, example: AlignedExample) -> list[int]:
        """Return the indices of the paraphrased slots whose values this text has verbatim."""
        return [
            index
            for index, (slot, starts) in enumerate(zip(example.act.slots, example.starts))
            if starts and self._encode_value(slot) not in (COPIED, YES, NO)
        ]

    def delexicalize_example(
        self, example: AlignedExample, copy: Collection[int] = ()
    ) -> DelexicalizedExample:
        """Replace the copied values of a text with placeholders.

        Args:
            copy: a subset of `find_copyable_indices` to treat as copied, so that the model learns
                to copy unseen values of those slots.
        """
        act, tokens, lengths, starts = example
        entity_slot, entities = assign_entities(act)
        keys = [normalize_key(slot.name) for slot in act.slots]
        # Entities are numbered in text order, since placeholders are filled in that order.
        name_starts = [each[:1] for key, each in zip(keys, starts) if key == entity_slot]
        order = sorted(range(len(name_starts)), key=name_starts.__getitem__)
        pairs: list[SlotValuePair] = []
        spans, absent_count, misplaced = [], 0, []
        for index, (key, entity) in enumerate(zip(keys, entities)):
            value = self._encode_value(act.slots[index])
            if starts[index] and (value == COPIED or index in copy):
                spans += [(start, lengths[index], key) for start in starts[index]]
                value = COPIED
            elif value == COPIED:
                absent_count += not self._is_unexpressed(key)
                continue
            pairs.append(
                _make_pair(key, value, entity if entity is None else order.index(entity), pairs)
            )
            if value == COPIED and entity is not None and all(name_starts):
                actual = find_entity_index(starts[index][0], sorted(s[0] for s in name_starts))
                misplaced += pairs[-1:] if actual != pairs[-1].ordinal else []
        return DelexicalizedExample(
            DelexicalizedAct(normalize_key(act.type), tuple(sorted(set(pairs))), entity_slot),
            delexicalize_tokens(tokens, spans, self.grammar),
            absent_count,
            misplaced,
        )

    def request(
        self, act: Act, can_copy: Callable[[str], bool] = bool, copy: Collection[Slot] = ()
    ) -> EncodedAct:
        """Encode an input act for generation.

        Args:
            can_copy: whether a value is allowed in the text.
            copy: slots whose values are copied even if they are usually paraphrased.
        """
        entity_slot, entities = assign_entities(act)
        act_type, columns = normalize_key(act.type), self._columns
        sources: dict[SlotValuePair, list[Slot]] = {}
        unsupported = []
        for slot, entity in zip(act.slots, entities):
            key, value = normalize_key(slot.name), self._encode_value(slot)
            is_required_none = value == NONE and key in self.required_slots.get(act_type, ())
            # A band can be named Yes or None.
            is_literal = (value in (YES, NO) or is_required_none) and f"{key}=*" not in columns
            if is_literal or (
                slot in copy and not get_special_value(value) and format_placeholder(key) in columns
            ):
                value = COPIED
            pair = _make_pair(key, value, entity, sources)
            if value == COPIED and (pair in sources or pair.feature_names[0] not in columns):
                # Values beyond the count seen in training share the slot's last placeholder.
                earlier = [
                    p for p in sources if p[:2] == pair[:2] and (entity is None or p == pair)
                ]
                pair = earlier[-1] if earlier else pair
            # A requested slot needs only the slot's shared feature; any other value needs its own.
            is_supported = pair.feature_names[-1 if value == REQUESTED else 0] in columns
            if value == COPIED and _make_pair(entity_slot, COPIED, entity, ()) in sources:
                # A slot that was copied for one entity can be copied for any other.
                is_supported |= any(label.startswith(format_placeholder(key)) for label in columns)
            if is_supported and (value != COPIED or can_copy(slot.value)):
                sources.setdefault(pair, []).append(slot)
            else:
                unsupported.append(slot)
        return EncodedAct(
            DelexicalizedAct(act_type, tuple(sorted(sources)), entity_slot), sources, unsupported
        )


def _make_pair(
    slot: str, value: str, entity: int | None, earlier: Collection[SlotValuePair]
) -> SlotValuePair:
    ordinal = sum(pair[:2] == (slot, COPIED) for pair in earlier) if value == COPIED else 0
    return SlotValuePair(slot, value, ordinal if entity is None else entity, entity is not None)
