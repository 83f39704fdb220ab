"""Constraints for an exported decoder, which has no Python to plan them.

Lists of items are planned at export, and each input selects some of them by index. Lists that share
no token are independent, so their automata run in parallel.
"""

import tensorflow as tf

from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.decoding.constraints.automata import Item, collect_tokens
from keras_topiccells.decoding.constraints.planning import (
    ConstraintTables,
    InputConstraints,
    Vocabulary,
    build_plan,
    build_tables,
    pad_rows,
)
from keras_topiccells.decoding.processors import Controls
from keras_topiccells.decoding.search import StepModel, list_input_constraints


def build_choice_tables(
    choices: list[tuple[Item, ...]], selected: tf.Tensor, model: StepModel, controls: Controls
) -> ConstraintTables:
    """Return the tables for `selected`: `[batch, k]` indices into `choices`, padded with -1."""
    if any(control is not None and len(control) > 1 for control in controls[:3]):
        raise ValueError("With `choices`, give the lengths and `prefix` once, for all inputs.")
    vocabulary, constraints = list_input_constraints(model, controls, [*choices, ()])
    tables = build_tables(vocabulary, constraints, label="`choices[{}]`")
    # -1 selects the empty list, so the last column is the end token even if `k` is 0.
    indices = tf.pad(selected, [[0, 0], [0, 1]], constant_values=-1) % len(constraints)
    rule = f"must be indices from 0 to {len(choices) - 1}, or -1 as padding"
    conditions = {rule: (selected >= -1) & (selected < len(choices))}
    for rule, is_valid in (
        conditions | _compute_conditions(indices, vocabulary, constraints)
    ).items():
        rule = f"The choices in a row of `requirements` {rule}"
        indices = xp.assert_condition(is_valid, rule, indices, shown=selected)

    forbidden, states, columns = xp.take_tree(tables[:3], indices)
    tokens, groups, symbols = tf.unstack(columns, 3, axis=2)
    groups += tf.range(tf.shape(indices)[1])[:, None] * tables.initial_states.shape[1]
    columns = tf.stack([_merge_last_axes(x) for x in (tokens, groups, symbols)], 1)
    forbidden, states = map(_merge_last_axes, (forbidden, states))
    return tables._replace(forbidden=forbidden, initial_states=states, columns=columns)


def _compute_conditions(
    indices: tf.Tensor, vocabulary: Vocabulary, constraints: list[InputConstraints]
) -> dict[str, tf.Tensor]:
    """Return the conditions under which the lists in each row of `indices` can be combined."""

    def sum_selected(values: list[int]) -> tf.Tensor:
        return tf.reduce_sum(tf.gather(values, indices), 1)

    size, _, end_id, banned = vocabulary
    _, prefix, _, max_length = constraints[0]
    token_sets = [collect_tokens(each.items) for each in constraints]
    tokens = tf.gather(pad_rows([*map(list, token_sets)], end_id, extra_columns=1), indices)
    tokens = tf.sort(_merge_last_axes(tokens))
    distances = [build_plan(vocabulary, each).distance for each in constraints]
    return {
        "must share no token": (tokens[:, 1:] != tokens[:, :-1]) | (tokens[:, 1:] == end_id),
        f"must fit `max_length`={max_length} together with the end token": (
            len(prefix) + sum_selected(distances) < max_length
        ),
        "must leave some token unnamed, or be a single choice": (
            (sum_selected([len(each - banned) for each in token_sets]) < size - 1 - len(banned))
            | (sum_selected([int(bool(each)) for each in token_sets]) < 2)
        ),
    }


def _merge_last_axes(x: tf.Tensor) -> tf.Tensor:
    """Reshape `[batch, k, n]` to `[batch, k * n]`."""
    batch_size, k, n = tf.unstack(tf.shape(x))
    return tf.reshape(x, [batch_size, k * n])
