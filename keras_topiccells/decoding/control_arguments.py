"""Validates the controls that `Decoder` documents."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from keras_topiccells import checks
from keras_topiccells.backend.dispatch import get_namespace, get_static_value, is_tensor
from keras_topiccells.backend.types import Array
from keras_topiccells.decoding.arguments import (
    MAX_LENGTH,
    check_batch_size,
    check_not_above,
    convert_integers,
    convert_scalar,
)
from keras_topiccells.decoding.constraints.automata import Item
from keras_topiccells.decoding.constraints.planning import ConstraintTables, pad_rows
from keras_topiccells.decoding.processors import Controls
from keras_topiccells.decoding.search import StepModel, create_controls, plan_requirements


def convert_controls(
    model: StepModel,
    reference: Array,
    max_length: object,
    min_length: object = None,
    banned: object = None,
    no_repeat_ngram: object = None,
    repetition_penalty: object = None,
    prefix: object = None,
    requirements: Iterable[Iterable[Item]] | Callable[..., ConstraintTables] | None = None,
    **unknown_options: object,
) -> Controls:
    """Validate the controls for a state with the array `reference`.

    An exported decoder's `requirements` is a function of `model` and the other controls.
    """
    if unknown_options:
        raise TypeError(
            f"Unknown option `{min(unknown_options)}`. Every mode takes min_length, banned, "
            "no_repeat_ngram, repetition_penalty, prefix, requirements and trace."
        )

    def add_batch_axis(name: str, array: Array, rank: int) -> Array:
        """Return `array` with one entry for all inputs or one for each."""
        if len(array.shape) == rank - 1:
            return array[None]
        if len(array.shape) != rank:
            raise ValueError(
                f"`{name}` must be given once, or once for each input, got shape {[*array.shape]}."
            )
        checked = check_batch_size(name, array, reference)
        return checked if is_tensor(array) else array

    values: dict[str, Any] = {}
    limits = add_batch_axis(
        "max_length", convert_integers("max_length", max_length, 1, MAX_LENGTH), 1
    )
    if min_length is not None:
        lengths = convert_integers("min_length", min_length, 0, MAX_LENGTH)
        values["min_length"] = add_batch_axis("min_length", lengths, 1)
        limits = check_not_above("`min_length`", values["min_length"], "max_length", limits)
    if prefix is not None:
        values["prefix"] = ids = add_batch_axis("prefix", _convert_prefix(prefix, model), 2)
        xp = get_namespace(ids)
        lengths = xp.sum(xp.astype(ids != model.end_id, xp.int32), axis=1)
        limits = check_not_above("The length of `prefix`", lengths, "max_length", limits)
    if banned is not None:
        banned = list(banned) if isinstance(banned, set | frozenset) else banned
        values["banned"] = convert_integers("banned", banned, 0, model.vocabulary_size - 1)
        checks.check_shape("banned", values["banned"].shape, tokens=None)
    values["max_length"] = limits
    if requirements is not None and any(map(is_tensor, values.values())):
        raise TypeError(
            "With `requirements`, the lengths, `prefix` and `banned` must be known while tracing, "
            "so that the items can be checked against them. Pass them as Python values."
        )
    for name, value, *bounds in (
        ("no_repeat_ngram", no_repeat_ngram, np.int32, 0, MAX_LENGTH),
        ("repetition_penalty", repetition_penalty, np.float32, 1e-3, 1e6),
    ):
        if value is not None:
            values[name] = convert_scalar(name, value, *bounds)  # type: ignore[arg-type]
    tensors = {name: value for name, value in values.items() if is_tensor(value)}
    values.update(dict.fromkeys(tensors, 1))  # placeholders
    controls = create_controls(model, **values)._replace(**tensors)
    if requirements is None:
        return controls
    if callable(requirements):
        tables = requirements(model, controls)
    else:
        tables = plan_requirements(model, controls, _convert_requirements(requirements))
    initial_states = check_batch_size("requirements", tables.initial_states, reference)
    return controls._replace(constraints=tables._replace(initial_states=initial_states))


def _convert_prefix(prefix: Any, model: StepModel) -> Array:
    prefix, max_id = get_static_value(prefix), model.vocabulary_size - 1
    if hasattr(prefix, "to_tensor"):  # a ragged tensor
        prefix = prefix.to_tensor(model.end_id)
    if isinstance(prefix, list | tuple) and prefix and all(np.ndim(row) == 1 for row in prefix):
        prefix = pad_rows([convert_integers("prefix", x, 0, max_id) for x in prefix], model.end_id)
    prefix = convert_integers("prefix", prefix, 0, max_id)
    if not len(prefix.shape):
        return prefix
    is_end = prefix == model.end_id
    rule = f"`prefix` may contain the end token, {model.end_id}, only as padding"
    return get_namespace(prefix).assert_condition(~is_end[..., :-1] | is_end[..., 1:], rule, prefix)


def _convert_requirements(requirements: object) -> list[tuple[Item, ...]]:
    rule = "`requirements` must contain a list of Items for each input, such as [[Item([7])], []]"
    if not isinstance(requirements, Iterable):
        raise TypeError(f"{rule}, got {requirements!r}.")
    item_lists = []
    for index, items in enumerate(requirements):
        item_lists.append(tuple(items) if isinstance(items, Iterable) else (None,))
        if not all(isinstance(item, Item) for item in item_lists[-1]):
            raise TypeError(f"{rule}, got {items!r} for input {index}.")
    return item_lists
