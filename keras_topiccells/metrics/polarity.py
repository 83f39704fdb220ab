"""Rule-based checking of yes/no slots in English texts.

The rule has no learned parameters, so it is independent of a generator's slot classifiers.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from keras_topiccells.text.acts import (
    NO,
    YES,
    Act,
    assign_entities,
    get_special_value,
    normalize_key,
    parse_act,
)
from keras_topiccells.text.delexicalization import find_entity_index, find_value_positions
from keras_topiccells.text.tokens import tokenize_text

_NEGATIONS = {"no", "not", "non", "cannot", "without", "never", "none", "nor", "neither", "unable"}
_CLAUSE_STARTS = {
    *".,;!?",
    "and",
    "but",
    "that",
    "which",
    "where",
    "while",
    "whereas",
    "if",
    "with",
}
_COPULAS = {"is", "are", "isn't", "aren't"}


def polarity_accuracy(
    acts: Sequence[object],
    texts: Sequence[str],
    keywords: Mapping[str, Collection[str]],
    opposites: Collection[str] = (),
    denials: Collection[str] = (),
) -> float:
    """Return the fraction of the texts with yes/no slots in which all those slots are correct.

    A slot must be mentioned, and every mention must agree with its value. A keyword is negated if
    a negation precedes it in its clause, or follows it as in "dogs are not allowed". In a
    comparison, a mention belongs to the entity named last. A choice between yes and no is ignored.

    Args:
        keywords: for each slot to check, the words that mention it.
        opposites: keywords that mean no without a negation, such as "personal" for business use.
        denials: act types whose first negation belongs to the act: "there is no hotel with wifi".

    >>> acts, words = ["inform(dogs=no)", "inform(dogs=no)"], {"dogs": ["dogs"]}
    >>> polarity_accuracy(acts, ["Dogs are not allowed.", "It is not big, and takes dogs."], words)
    0.5
    """
    if len(acts) != len(texts):
        raise ValueError(f"There are {len(acts)} `acts` but {len(texts)} `texts`; pass one each.")
    keywords_by_key = {normalize_key(slot): words for slot, words in keywords.items()}
    results = [
        all(correct)
        for act, tokens in zip(map(parse_act, acts), map(tokenize_text, texts))
        if (
            correct := [*_score_slots(act, tokens, keywords_by_key, opposites, act.type in denials)]
        )
    ]
    if not results:
        raise ValueError(f"No act has a yes or a no for a slot of `keywords`, {list(keywords)}.")
    return sum(results) / len(results)


def _score_slots(
    act: Act,
    tokens: list[str],
    keywords: Mapping[str, Collection[str]],
    opposites: Collection[str],
    is_denial: bool,
) -> Iterator[bool]:
    """For each yes/no slot of `act`, yield whether `tokens` has the correct polarity."""
    entity_slot, entities = assign_entities(act)
    values = [
        [] if get_special_value(slot.value) else tokenize_text(slot.value) for slot in act.slots
    ]
    value_starts, entities_by_start = find_value_positions(tokens, values), {}
    for slot, entity, words, starts in zip(act.slots, entities, values, value_starts):
        for start in starts:  # Values are masked, since they may hold a keyword or a negation.
            tokens[start : start + len(words)] = [""] * len(words)
            if normalize_key(slot.name) == entity_slot:
                entities_by_start[start] = entity
    starts = sorted(entities_by_start)
    if is_denial and (negations := [i for i, token in enumerate(tokens) if _is_negation(token)]):
        tokens[negations[0]] = ""
    for (name, value), entity in zip(act.slots, entities):
        expected, key = get_special_value(value), normalize_key(name)
        differs = len({get_special_value(v) for n, v in act.slots if n == name}) > 1
        if expected in (YES, NO) and key in keywords and not (differs and entity is None):
            positions = [
                i
                for i, token in enumerate(tokens)
                if token in keywords[key]
                and (
                    not differs
                    or (
                        starts and entities_by_start[starts[find_entity_index(i, starts)]] == entity
                    )
                )
            ]
            means_no = {_is_negated(tokens, i) != (tokens[i] in opposites) for i in positions}
            yield means_no == {expected == NO}


def _is_negation(token: str) -> bool:
    return token in _NEGATIONS or token.endswith(("n't", "n’t"))


def _is_negated(tokens: Sequence[str], position: int) -> bool:
    for i in reversed(range(position)):
        if tokens[i] in _CLAUSE_STARTS and tokens[i - 1] not in ("come", "comes"):
            break
        if _is_negation(tokens[i]):
            return True
    following = [token for token in tokens[position + 1 : position + 4] if token != "-s"][:2]
    return bool(following) and following[0] in _COPULAS and any(map(_is_negation, following))
