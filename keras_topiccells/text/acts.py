"""Parsing dialogue acts and records."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from keras_topiccells.text.rows import (
    check_characters,
    convert_to_json,
    normalize_name,
    normalize_text,
    parse_literal,
)

MAX_SLOTS = 50
MAX_VALUE_CHARACTERS = 300
_MAX_INPUT_CHARACTERS = 20_000

YES, NO, DONT_CARE, NONE, REQUESTED = "yes", "no", "dontcare", "none", "?"
_SPECIAL_VALUES = {"true": YES, "false": NO} | {
    value: value for value in (YES, NO, DONT_CARE, NONE, REQUESTED)
}
_SYNTAX_HINT = "Write inform(name=Aromi; food=pizza), or name[Aromi], food[pizza], or pass a dict."

_SEPARATORS = ";,；，|"
_NAME = rf"[^\s={_SEPARATORS}\[\]()'\"][^={_SEPARATORS}\[\]()'\"]{{0,99}}"
# A separator other than `;` ends an unquoted value only if another slot follows.
_VALUE_END = rf" ?(?:;|$|[{_SEPARATORS}](?= ?{_NAME}=))"
_QUOTED_VALUE = "|".join(
    rf"{opening}(.*?){closing}(?= ?(?:[{_SEPARATORS}]|$))"
    for opening, closing in ("''", '""', "‘’", "“”")
)
_ASSIGNED_SLOT = re.compile(
    rf"({_NAME})(?:= ?(?:{_QUOTED_VALUE}|(.*?)(?={_VALUE_END})))?"
    rf" ?(?:[{_SEPARATORS}][{_SEPARATORS} ]*|$)"
)
_BRACKETED_SLOT = re.compile(rf"({_NAME})\[((?:[^\[\]]|\[[^\[\]]*\])*)\][;, ]*")
_TYPED_ACT = re.compile(r"(\??\w[\w .-]{0,99}|\?)\((.*)\)", re.DOTALL)
# The apostrophes of `'t Hoekje`, `Smiths'`, `Dunkin'` and `5'` do not match.
_UNPAIRED_QUOTE = re.compile(r"^'(?!.*'|[a-z] )|^([^']*)(?<![s\d])(?<!in)'$")
_EMBEDDED_SLOT_OR_ACT = re.compile(r" \w+ ?=|^[^(]*\).*\(")


# The validation split hashes the `repr` of these two classes, so their names must not change.
class Slot(NamedTuple):
    """A slot name and its value. A requested slot has the value "?"."""

    name: str
    value: str


class Act(NamedTuple):
    """A dialogue act: a type, such as "inform", and slots in their input order."""

    type: str
    slots: tuple[Slot, ...]


def normalize_key(name: str) -> str:
    """Return the non-empty key that identifies an act type or a slot."""
    return normalize_name(name) or name


def get_special_value(value: str) -> str | None:
    """Return the canonical form of a value such as `true` or `dont_care`; None for other values."""
    return _SPECIAL_VALUES.get(normalize_name(value).replace("'", ""))


def parse_act(value: object) -> Act:
    """Parse a dialogue act or a record. The default type is "inform".

    In a dict, the key "act" holds the type, a list repeats its slot, and None omits it.

    >>> parse_act("?select(food='dim sum'; area)")
    Act(type='?select', slots=(Slot(name='food', value='dim sum'), Slot(name='area', value='?')))
    >>> parse_act("name[Aromi], kids[yes]") == parse_act({"name": "Aromi", "kids": True})
    True
    """
    if isinstance(value, Act):
        return value
    value = convert_to_json(value)
    act_type, pairs = _parse_string(value) if isinstance(value, str) else _parse_record(value)
    check_characters("input", (act_type, pairs))
    if len(pairs) > MAX_SLOTS:
        raise ValueError(f"an input may have {MAX_SLOTS} slots, got {len(pairs)}. Split it.")
    if not act_type and not pairs:
        raise ValueError(f"{value!r:.60} has neither an act type nor slots. {_SYNTAX_HINT}")
    slots = [Slot(normalize_text(name), normalize_text(text) or REQUESTED) for name, text in pairs]
    for slot in slots:
        if not slot.name:
            raise ValueError(f"the value {slot.value!r:.40} has no slot name. Add one.")
        if len(slot.value) > MAX_VALUE_CHARACTERS:
            raise ValueError(
                f"a value may have {MAX_VALUE_CHARACTERS} characters, but that of "
                f"{slot.name!r} has {len(slot.value)}. Shorten it."
            )
    return Act(normalize_text(act_type) or "inform", tuple(slots))


def is_act(value: object) -> bool:
    """Whether an input is an act or a record, rather than topics.

    >>> is_act("goodbye()"), is_act("dog, park"), is_act("mercury (planet)")
    (True, False, False)
    """
    try:
        act = parse_act(value)
    except ValueError:
        return False
    return any(slot.value != REQUESTED for slot in act.slots) or " (" not in str(value)


def assign_entities(act: Act) -> tuple[str, list[int | None]]:
    """Return the key of the slot that names a comparison's entities, and each slot's entity index.

    The index is None for a slot that belongs to no single entity, as in any other act.

    >>> assign_entities(parse_act("compare(type=laptop; name=A; price=1; name=B; price=2)"))
    ('name', [None, 0, 0, 1, 1])
    >>> assign_entities(parse_act({"name": ["A", "B"], "price": [1, 2]}))
    ('name', [0, 1, 0, 1])
    """
    keys = [normalize_key(slot.name) for slot in act.slots]
    entity_slot = next((key for key in keys if keys.count(key) > 1), "")
    starts = [i for i, key in enumerate(keys) if key == entity_slot]
    if starts and all(end - start > 1 for start, end in zip(starts, [*starts[1:], len(keys)])):
        counts = (keys[: i + 1].count(entity_slot) for i in range(len(keys)))
        return entity_slot, [count - 1 if count else None for count in counts]
    parallel = {key for key in keys if keys.count(key) == len(starts)}
    if len(parallel) > 1 and entity_slot == keys[0]:
        return entity_slot, [
            keys[:i].count(key) if key in parallel else None for i, key in enumerate(keys)
        ]
    return "", [None] * len(keys)


def _parse_string(text: str) -> tuple[str, list[tuple[str, str]]]:
    if len(text) > _MAX_INPUT_CHARACTERS:
        raise ValueError(f"an input may have {_MAX_INPUT_CHARACTERS} characters, got {len(text)}.")
    text = normalize_text(text)
    if text.startswith(("{", "[")):  # a record that was serialized into a table cell
        if (record := parse_literal(text)) is None:
            raise ValueError(f"cannot read {text!r:.60} as a record. {_SYNTAX_HINT}")
        return _parse_record(record)
    typed = _TYPED_ACT.fullmatch(text)
    act_type, body = (typed[1], typed[2].strip()) if typed else ("", text)
    is_bracketed = re.match(rf"{_NAME}\[", body)
    pairs, position = [], 0
    while position < len(body):
        match = (_BRACKETED_SLOT if is_bracketed else _ASSIGNED_SLOT).match(body, position)
        if not match or not (typed or is_bracketed or "=" in body):
            raise ValueError(f"cannot read {body[position:]!r:.60} as slots. {_SYNTAX_HINT}")
        name, *quoted, unquoted = match.groups("")
        value = "".join(quoted)  # at most one kind of quote matches
        if not is_bracketed and (
            _EMBEDDED_SLOT_OR_ACT.search(unquoted) or re.search(r"[;,] ?\w+=['\"]", value)
        ):
            raise ValueError(
                f"the value of {name!r}, {value or unquoted!r:.60}, seems to hold further slots. "
                "Pass one act, with `;` between slots and a pair of quotes around such a value."
            )
        value = value or (unquoted if is_bracketed else _UNPAIRED_QUOTE.sub(r"\1", unquoted))
        pairs.append((name, value))
        position = match.end()
    return act_type, pairs


def _parse_record(record: object) -> tuple[str, list[tuple[str, str]]]:
    items = list(record.items()) if isinstance(record, Mapping) else record
    if not isinstance(items, list | tuple) or not all(
        isinstance(item, list | tuple) and len(item) == 2 for item in items
    ):
        raise ValueError(f"{record!r:.60} is not an act or a record. {_SYNTAX_HINT}")
    pairs = [(str(name), text) for name, value in items for text in _format_values(name, value)]
    act_type = " ".join(text for name, text in pairs if normalize_name(name) == "act")
    return act_type, [(name, text) for name, text in pairs if normalize_name(name) != "act"]


def _format_values(name: object, values: object) -> Iterator[str]:
    for value in values if isinstance(values, list | tuple) else [values]:
        if isinstance(value, bool):
            yield YES if value else NO
        elif not isinstance(value, str | int | float | None):
            raise ValueError(
                f"the value of {name!r} must be text, a number or a boolean, got {value!r:.60}."
            )
        elif value is not None and str(value).strip():
            # A data frame converts a column of integers to floats if a cell is empty.
            yield str(value).removesuffix(".0") if isinstance(value, float) else str(value)
