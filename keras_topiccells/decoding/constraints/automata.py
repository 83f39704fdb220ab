"""`Item`, a lexical constraint, and the finite automata that count the occurrences of items.

The *distance* of a state is the minimum number of tokens that lead to an accepting state. Items
that share no token are independent, so each such group has its own automaton and the distances add
up. Within a group, the automaton is the product of the items' counters, so the distance is exact
even if phrases overlap or exclude each other.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from numbers import Integral

import numpy as np

from keras_topiccells import checks

Phrase = tuple[int, ...]

UNREACHABLE = 2**20  # the distance of a state with no path to an accepting state
_MAX_UNORDERED_TRANSITIONS = 20_000  # above this, a group's items must be satisfied in order
_MAX_TRANSITIONS = 400_000
_OTHER_TOKEN = -1  # represents every token that is in none of a group's items

# For each item, its count and the suffix of the sequence that is a prefix of an alternative.
# None is the dead state, in which a maximum count has been exceeded.
_State = tuple[tuple[int, Phrase], ...] | None


@dataclass(frozen=True, init=False)
class Item:
    """Alternative phrases, which a sequence must contain from `least` to `most` times in total.

    Occurrences are counted from the left and do not overlap, as in `str.count`. Each item is
    counted independently, so one token may count for two items.

    Args:
        alternatives: sequences of token ids. A single id is a sequence of length 1.
        least: the minimum count; 0 makes the item optional.
        most: the maximum count; None for no limit.

    >>> exactly_once = Item([7], least=1, most=1)
    >>> never = Item([8, 9], least=0, most=0)
    >>> Item([[4, 5], [4, 6], 3])  # any of three phrases, at least once
    Item(alternatives=((3,), (4, 5), (4, 6)), least=1, most=None)
    """

    alternatives: tuple[Phrase, ...]
    least: int
    most: int | None
    tokens: frozenset[int] = field(repr=False, compare=False)  # every id in `alternatives`

    def __init__(
        self, alternatives: Iterable[int | Iterable[int]], least: int = 1, most: int | None = None
    ) -> None:
        least = checks.check_integer("least", least, minimum=0)
        most = checks.check_optional_integer("most", most, minimum=least)
        if not isinstance(alternatives, Iterable):
            raise TypeError(
                f"`alternatives` must be a list of token id sequences, got {alternatives!r}. "
                f"For one token, write Item([{alternatives!r}])."
            )
        phrases = tuple(sorted(set(map(_convert_to_phrase, alternatives))))
        if () in phrases or (least and not phrases):
            raise ValueError(
                f"An item needs alternatives of at least one token each, got {alternatives!r}."
            )
        tokens = frozenset[int]().union(*phrases)
        self.__dict__.update(alternatives=phrases, least=least, most=most, tokens=tokens)


def _convert_to_phrase(alternative: int | Iterable[int]) -> Phrase:
    if isinstance(alternative, Integral | str) or not isinstance(alternative, Iterable):
        alternative = [alternative]  # type: ignore[list-item]
    return tuple(checks.check_integer("alternatives", token, minimum=0) for token in alternative)


@dataclass(frozen=True, eq=False)
class Automaton:
    """State 0 is the initial state. Symbol `i + 1` is `tokens[i]`, and 0 is any other token."""

    tokens: tuple[int, ...]
    transitions: np.ndarray  # [states, symbols], the next state
    distances: np.ndarray  # [states]
    is_ordered: bool = False  # whether it accepts the items only in their listed order

    @cached_property
    def flat_tables(self) -> np.ndarray:
        """`[3, states * symbols]`: the last three fields of `planning.ConstraintTables`."""
        distances = self.distances[self.transitions]
        next_states = self.transitions * self.transitions.shape[1]
        tables = next_states, distances, distances - distances[:, :1]
        return np.array(tables, np.int32).reshape(3, -1)

    def compute_distance(self, prefix: Iterable[int]) -> int:
        """Return the distance of the state that `prefix` leads to."""
        state = 0
        for token in prefix:
            symbol = self.tokens.index(token) + 1 if token in self.tokens else 0
            state = self.transitions[state, symbol]
        return int(self.distances[state])


def collect_tokens(items: Iterable[Item]) -> frozenset[int]:
    """Return every token id in `items`."""
    return frozenset[int]().union(*(item.tokens for item in items))


def group_items(items: Sequence[Item]) -> list[tuple[Item, ...]]:
    """Partition `items` into the most groups that share no token, preserving their order."""
    groups: dict[frozenset[int], list[int]] = {}
    for index, item in enumerate(items):
        overlapping = [tokens for tokens in groups if not tokens.isdisjoint(item.tokens)]
        members = [member for tokens in overlapping for member in groups.pop(tokens)]
        groups[item.tokens.union(*overlapping)] = [*members, index]
    return [tuple(items[index] for index in sorted(members)) for members in groups.values()]


@lru_cache(maxsize=8192)
def build_automaton(
    items: tuple[Item, ...], banned: frozenset[int], allows_other_tokens: bool
) -> Automaton:
    """Build the automaton of a group.

    Args:
        items: the group.
        banned: the tokens of the group that the search may not select.
        allows_other_tokens: whether the search may select some token outside the group.
    """
    tokens = tuple(sorted(collect_tokens(items)))
    symbols = (_OTHER_TOKEN, *tokens)
    unordered = _enumerate_states(items, symbols, [False] * len(items), _MAX_UNORDERED_TRANSITIONS)
    graph = unordered or _enumerate_states(items, symbols, [True] * len(items), _MAX_TRANSITIONS)
    if graph and not unordered and not graph[1]:
        # An item that occurs inside another item's phrase cannot have its own position in order.
        is_ordered = [not _occurs_in_other_item(item, items) for item in items]
        graph = _enumerate_states(items, symbols, is_ordered, _MAX_TRANSITIONS) or graph
    if graph is None:
        phrase_count = sum(len(item.alternatives) for item in items)
        raise ValueError(
            f"{phrase_count} alternatives, in {len(items)} item(s) that share tokens, have too "
            "many combinations to track. Use fewer, or lower their `least` and `most`."
        )
    is_allowed = [allows_other_tokens, *(token not in banned for token in tokens)]
    return Automaton(
        tokens,
        transitions=np.array(graph[0], np.int32),
        distances=_compute_distances(*graph, is_allowed),
        is_ordered=not unordered and sum(item.least > 0 for item in items) > 1,
    )


def find_first_match_end(item: Item, sequence: Phrase) -> int:
    """Return the end index of the first occurrence of `item`, or `len(sequence) + 1` if none."""
    for end in range(1, len(sequence) + 1):
        if any(sequence[:end][-len(phrase) :] == phrase for phrase in item.alternatives):
            return end
    return len(sequence) + 1


def _occurs_in_other_item(item: Item, items: Sequence[Item]) -> bool:
    phrases = (phrase for other in items if other is not item for phrase in other.alternatives)
    return any(find_first_match_end(item, phrase) <= len(phrase) for phrase in phrases)


def _enumerate_states(
    items: Sequence[Item], symbols: Sequence[int], is_ordered: Sequence[bool], max_transitions: int
) -> tuple[list[list[int]], list[int]] | None:
    """Return the transitions and the accepting states, or None above `max_transitions`.

    Each item doubles the number of states, unless `is_ordered` makes it wait for its predecessors.
    """
    phrase_sets = [set(item.alternatives) for item in items]
    prefix_sets = [{x[:n] for x in phrases for n in range(len(x))} for phrases in phrase_sets]

    def compute_next_state(state: _State, token: int) -> _State:
        if state is None:
            return None
        counters: list[tuple[int, Phrase]] = []
        has_pending_item = False
        for item, is_item_ordered, phrases, prefixes, (count, suffix) in zip(
            items, is_ordered, phrase_sets, prefix_sets, state
        ):
            is_blocked = is_item_ordered and has_pending_item
            if item.most is None and (is_blocked or count == item.least):
                counters.append((count, ()))
                continue
            suffixes = [(*suffix[start:], token) for start in range(len(suffix) + 1)]
            if phrases.isdisjoint(suffixes):
                suffix = next((each for each in suffixes if each in prefixes), ())
            elif count == item.most or (is_blocked and item.least):
                return None
            else:
                count, suffix = count + 1, ()
            counters.append((count, suffix))
            has_pending_item = has_pending_item or (is_item_ordered and count < item.least)
        return tuple(counters)

    states: list[_State] = [((0, ()),) * len(items)]
    indices = {states[0]: 0}
    transitions: list[list[int]] = []
    for state in states:
        if len(states) * len(symbols) > max_transitions:
            return None
        targets = [compute_next_state(state, symbol) for symbol in symbols]
        states.extend(dict.fromkeys(target for target in targets if target not in indices))
        transitions.append([indices.setdefault(target, len(indices)) for target in targets])
    accepting_states = [
        index
        for index, state in enumerate(states)
        if state is not None and all(count >= item.least for item, (count, _) in zip(items, state))
    ]
    return transitions, accepting_states


def _compute_distances(
    transitions: list[list[int]], accepting_states: list[int], is_allowed: list[bool]
) -> np.ndarray:
    """Search breadth first, backward from `accepting_states`, along the allowed symbols."""
    predecessors: list[set[int]] = [set() for _ in transitions]
    for state, targets in enumerate(transitions):
        for target in compress(targets, is_allowed):
            predecessors[target].add(state)
    distances, queue = dict.fromkeys(accepting_states, 0), deque(accepting_states)
    while queue:
        state = queue.popleft()
        for predecessor in predecessors[state].difference(distances):
            distances[predecessor] = distances[state] + 1
            queue.append(predecessor)
    return np.array([distances.get(x, UNREACHABLE) for x in range(len(transitions))], np.int32)
