"""Checks that each input's items can be satisfied, and packs their automata into arrays."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from keras_topiccells.backend.types import Array
from keras_topiccells.decoding.constraints.automata import (
    UNREACHABLE,
    Automaton,
    Item,
    Phrase,
    build_automaton,
    collect_tokens,
    find_first_match_end,
    group_items,
)

MAX_ITEMS = 1000
_EMPTY_AUTOMATON = Automaton((), np.zeros([1, 1], np.int32), np.zeros([1], np.int32))


class ConstraintTables(NamedTuple):
    """The constraints of a batch, as int32 arrays.

    A state is the offset of its row of transitions, so `state + symbol` indexes a transition.
    """

    forbidden: Array  # [batch, n]: single tokens that must not occur, padded with the end token
    initial_states: Array  # [batch, groups]
    columns: Array  # [batch, 3, n]: each item token, its group and its symbol; then the end token
    next_states: Array  # [transitions]
    distances: Array  # [transitions]: the distance of the next state
    distance_changes: Array  # [transitions]: that distance minus the distance after symbol 0


class Vocabulary(NamedTuple):
    """The token ids that are available to all inputs."""

    size: int
    start_id: int
    end_id: int
    banned: frozenset[int]


class InputConstraints(NamedTuple):
    """The constraints of one input."""

    items: tuple[Item, ...]
    prefix: Phrase
    min_length: int
    max_length: int


class Plan(NamedTuple):
    """The compiled constraints of one input."""

    forbidden: list[int]
    automata: list[Automaton]
    columns: np.ndarray  # [3, n], as in `ConstraintTables`
    distance: int  # after the prefix


def build_tables(
    vocabulary: Vocabulary, inputs: Sequence[InputConstraints], label: str
) -> ConstraintTables:
    """Return the tables, or raise a ValueError that starts with `label.format(input_index)`."""
    if vocabulary.end_id in vocabulary.banned:
        raise ValueError("A sequence with `requirements` must end, but the end token is `banned`.")
    indices: dict[InputConstraints, int] = {}
    plan_indices = [indices.setdefault(constraints, len(indices)) for constraints in inputs]
    plans: list[Plan] = []
    try:
        for constraints in indices:
            plans.append(build_plan(vocabulary, constraints))
    except ValueError as error:
        raise ValueError(f"{label.format(plan_indices.index(len(plans)))}: {error}") from None
    return _pack_plans(plans, np.array(plan_indices, np.intp), vocabulary.end_id)


@lru_cache(maxsize=2048)
def build_plan(vocabulary: Vocabulary, constraints: InputConstraints) -> Plan:
    """Check that one input's constraints can be satisfied, and build its automata."""
    prefix, max_length = constraints.prefix, constraints.max_length
    forbidden, items = _split_forbidden_tokens(vocabulary, constraints)
    if prefix:  # if the items must be satisfied in order, those in the prefix come first
        items.sort(key=lambda item: find_first_match_end(item, prefix))
    if conflicts := forbidden.intersection(prefix):
        raise ValueError(f"the prefix contains token {min(conflicts)}, which an item forbids.")
    vocabulary = vocabulary._replace(banned=vocabulary.banned | forbidden)
    length = sum(_count_required_tokens(item, vocabulary.banned) for item in items)
    if length < max_length:
        automata, length = _select_automata(vocabulary, constraints, items, length)
        if length >= max_length and any(automaton.is_ordered for automaton in automata):
            raise ValueError(
                "so many items depend on each other that they must be satisfied in the order "
                f"given, and in that order no sequence of `max_length`={max_length} satisfies "
                "them. Reorder the items, remove some, or raise `max_length`."
            )
        if length >= UNREACHABLE:
            raise ValueError(
                "no sequence can satisfy all the items, as they contradict each other"
                + (", the prefix" if prefix else "")
                + f" or the other controls. The items are {list(constraints.items)}."
            )
    if length >= max_length:
        raise ValueError(
            f"the items{' and the prefix' if prefix else ''} take {length} tokens and the end "
            f"token one more, which do not fit `max_length`={max_length}. "
            "Raise it, or ask for less."
        )
    columns = [
        (token, group, symbol)
        for group, automaton in enumerate(automata)
        for symbol, token in enumerate(automaton.tokens, 1)
    ]
    table = np.array(columns, np.int32).reshape(-1, 3).T
    return Plan(sorted(forbidden), automata, table, distance=length - len(prefix))


def _split_forbidden_tokens(
    vocabulary: Vocabulary, constraints: InputConstraints
) -> tuple[set[int], list[Item]]:
    """Return the single tokens that must not occur, and the items that need an automaton."""
    if len(constraints.items) > MAX_ITEMS:
        raise ValueError(f"there are {len(constraints.items)} items, and the limit is {MAX_ITEMS}.")
    forbidden: set[int] = set()
    items = []
    for item in constraints.items:
        if vocabulary.end_id in item.tokens or max(item.tokens, default=0) >= vocabulary.size:
            raise ValueError(
                f"{item} must have ids below the vocabulary size, {vocabulary.size}, "
                f"and not the end token, {vocabulary.end_id}."
            )
        if vocabulary.start_id in item.tokens and item.most != 0:
            raise ValueError(
                f"{item} must not contain the start token, {vocabulary.start_id}, which precedes "
                "the sequence. Remove it; `prefix` sets the first tokens."
            )
        if item.most == 0:
            forbidden.update(phrase[0] for phrase in item.alternatives if len(phrase) == 1)
            if phrases := [phrase for phrase in item.alternatives if len(phrase) > 1]:
                items.append(Item(phrases, 0, 0))
        elif item.most is not None and item.most >= constraints.max_length:  # cannot be exceeded
            items += [Item(item.alternatives, item.least)] if item.least else []
        elif item.least or item.most:
            items.append(item)
    return forbidden, items


def _count_required_tokens(item: Item, banned: frozenset[int]) -> int:
    lengths = [len(phrase) for phrase in item.alternatives if banned.isdisjoint(phrase)]
    if item.least and not lengths:
        raise ValueError(
            f"{item} needs a token that is banned, or forbidden by another item: "
            f"{sorted(item.tokens & banned)}."
        )
    return item.least * min(lengths, default=0)


def _select_automata(
    vocabulary: Vocabulary, constraints: InputConstraints, items: list[Item], required_count: int
) -> tuple[list[Automaton], int]:
    """Return the automata of `items`, and the length of the shortest sequence that they accept."""
    _, prefix, min_length, max_length = constraints
    tokens, groups = collect_tokens(items), group_items(items)
    has_free_token = len(vocabulary.banned | tokens) + 1 < vocabulary.size
    banned = vocabulary.banned | {vocabulary.end_id}

    def build_automata(groups: list[tuple[Item, ...]]) -> tuple[list[Automaton], int]:
        automata = [build_automaton(x, banned & collect_tokens(x), has_free_token) for x in groups]
        return automata, len(prefix) + sum(each.compute_distance(prefix) for each in automata)

    if has_free_token:
        automata, length = build_automata(groups)
        if max_length <= length < UNREACHABLE and length > required_count:
            # The tokens of one group may be able to separate the phrases of another.
            return build_automata([tuple(items)])
        return automata, length
    # No token outside the items can extend the sequence, so the automaton must count its length.
    length_item = Item([*tokens, *prefix] or [vocabulary.end_id], max(min_length - 1, 0))
    automata, length = build_automata([(*items, length_item)])
    if automata[0].is_ordered:  # if the items alone reach `min_length`, allow any order
        lower_bound = sum(max(_count_required_tokens(x, banned) for x in each) for each in groups)
        independent = build_automata(groups)
        if min_length - 1 <= lower_bound and independent[1] < max_length:
            return independent
    return automata, length


def _pack_plans(plans: list[Plan], plan_indices: np.ndarray, end_id: int) -> ConstraintTables:
    automata = dict.fromkeys([_EMPTY_AUTOMATON, *(x for plan in plans for x in plan.automata)])
    sizes = [automaton.transitions.size for automaton in automata]
    offsets = dict(zip(automata, accumulate(sizes, initial=0)))
    next_states, distances, changes = np.concatenate([x.flat_tables for x in automata], axis=1)
    column_count = max((plan.columns.shape[1] for plan in plans), default=0) + 1
    columns = np.zeros([len(plans), 3, column_count], np.int32)
    columns[:, 0] = end_id
    for row, plan in zip(columns, plans):
        row[:, : plan.columns.shape[1]] = plan.columns
    initial_states = [[offsets[automaton] for automaton in plan.automata] for plan in plans]
    return ConstraintTables(
        forbidden=pad_rows([plan.forbidden for plan in plans], end_id)[plan_indices],
        initial_states=pad_rows(initial_states, 0, extra_columns=1)[plan_indices],
        columns=columns[plan_indices],
        next_states=next_states + np.array([*offsets.values()], np.int32).repeat(sizes),
        distances=distances,
        distance_changes=changes,
    )


def pad_rows(
    rows: Sequence[Sequence[int] | np.ndarray], fill_value: int, extra_columns: int = 0
) -> np.ndarray:
    """Stack `rows` into an int32 array that is `extra_columns` wider than the longest row."""
    width = max(map(len, rows), default=0) + extra_columns
    array = np.array([[*row, *[fill_value] * (width - len(row))] for row in rows], np.int32)
    return array.reshape(len(rows), width)
