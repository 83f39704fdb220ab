"""Validates numeric arguments and converts them to arrays.

Inside a caller's `tf.function`, a symbolic tensor is validated when the graph runs.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from keras_topiccells import checks
from keras_topiccells.backend.dispatch import get_namespace, get_static_value, is_tensor
from keras_topiccells.backend.types import Array

MAX_LENGTH = 100_000
MAX_SEQUENCES = 10_000  # beams or samples for one input


def convert_scalar(name: str, value: object, dtype: type, minimum: float, limit: float) -> Array:
    """Return one number as `dtype`. `limit` is inclusive for integers and exclusive for floats."""
    value = get_static_value(value)
    if is_tensor(value):
        if value.shape.num_elements() not in (1, None):
            raise ValueError(f"`{name}` must be one number, got shape {value.shape}.")
        return _check_range(name, get_namespace(value).reshape(value, []), dtype, minimum, limit)
    check = _check_range_cached if type(value) in (int, float) else _check_range
    return check(name, value, dtype, minimum, limit)


def _check_range(name: str, value: Any, dtype: type, minimum: Any, limit: Any) -> Array:
    """Return a number, or a tensor of any shape, as `dtype` if it is in range."""
    is_integer = issubclass(dtype, np.integer)
    if not is_tensor(value):
        check = checks.check_integer if is_integer else checks.check_number
        return dtype(check(name, value, minimum, limit))
    bounds = f"an integer from {minimum} to" if is_integer else f"a number from {minimum} to below"
    rule = f"`{name}` must be {bounds} {limit}"
    if not (value.dtype.is_integer or (value.dtype.is_floating and not is_integer)):
        raise TypeError(f"{rule}, got a tensor of {value.dtype.name}. Cast it.")
    xp = get_namespace(value)
    exact, limit = xp.astype(value, xp.float64), float(limit)
    is_valid = (exact >= float(dtype(minimum))) & (exact <= limit if is_integer else exact < limit)
    return xp.astype(xp.assert_condition(is_valid, rule, value), dtype)


# Most options are the same in every call, and validation takes a tenth of a short search.
_check_range_cached = lru_cache(maxsize=256, typed=True)(_check_range)


def convert_integers(name: str, value: object, minimum: int, maximum: int) -> Array:
    """Return an int32 array of any shape, if its elements are from `minimum` to `maximum`."""
    value = get_static_value(value)
    if type(value) is int or is_tensor(value):
        check = _check_range if is_tensor(value) else _check_range_cached
        return check(name, value, np.int32, minimum, maximum)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"The rows of `{name}` must be equally long. Pad them.") from None
    has_integers = array.size and array.dtype.kind in "iu"
    for element in map(int, (array.min(), array.max())) if has_integers else array.ravel().tolist():
        checks.check_integer(name, element, minimum, maximum)
    return array.astype(np.int32)


def check_not_above(subject: str, values: Array, limit_name: str, limits: Array) -> Array:
    """Return `limits`, if no element of `values` is above its limit."""
    if is_tensor(values) or is_tensor(limits):
        rule = f"{subject} must not be above `{limit_name}`"
        return get_namespace(values, limits).assert_condition(values <= limits, rule, limits)
    if np.count_nonzero(is_above := values > limits):
        index = is_above.argmax()
        value, limit = (array.flat[index] for array in np.broadcast_arrays(values, limits))
        suffix = f", for input {index}" if is_above.ndim else ""
        raise ValueError(f"{subject}, {value}, is above `{limit_name}`, {limit}{suffix}.")
    return limits


def check_batch_size(name: str, values: Array, reference: Array) -> Array:
    """Return `values`, if its first axis is as long as that of the state array `reference`."""
    count, batch_size = values.shape[0], reference.shape[0]
    rule = f"`{name}` must have one entry for each input of the state"
    if None in (count, batch_size):
        xp = get_namespace(values, reference)
        count = xp.shape(values)[0]
        return xp.assert_condition(count == xp.shape(reference)[0], rule, values, shown=count)
    if count != batch_size:
        raise ValueError(f"{rule}, {batch_size}, got {count}.")
    return values


def check_state_shapes(arrays: list[Array]) -> None:
    """Check that the `arrays` of a state have the same batch size, where it is static."""
    shapes: list[tuple] = [getattr(array, "shape", ()) for array in arrays]
    if not shapes or () in shapes or len({shape[0] for shape in shapes} - {None}) > 1:
        raise ValueError(
            "`state` must contain arrays whose first axis is the batch, of the same size in all, "
            f"got {', '.join(map(str, shapes)) or 'none'}."
        )


def convert_sequences(
    ids: object, lengths: object, vocabulary_size: int, reference: Array
) -> tuple[Array, Array | None]:
    """Return the arguments of `Decoder.score` as `[batch, n, time]` and `[batch, n]` arrays."""
    tokens = convert_integers("ids", ids, 0, vocabulary_size - 1)
    is_single = len(tokens.shape) == 2
    tokens = tokens[:, None] if is_single else tokens
    checks.check_shape("ids", tokens.shape, batch=None, n=None, time=None)
    tokens = check_batch_size("ids", tokens, reference)
    if lengths is None:
        return tokens, None
    batch_size, n, time = tokens.shape
    counts = convert_integers("lengths", lengths, 0, MAX_LENGTH if time is None else time)
    counts = counts[:, None] if is_single and len(counts.shape) == 1 else counts
    checks.check_shape("lengths", counts.shape, batch=batch_size, n=n)
    if is_tensor(tokens) or is_tensor(counts):
        xp = get_namespace(tokens, counts)
        is_valid = xp.all(xp.shape(counts) == xp.shape(tokens)[:2]) & (
            counts <= xp.shape(tokens)[2]
        )
        rule = "`lengths` must have one entry for each sequence of `ids`, and none above its width"
        counts = xp.assert_condition(is_valid, rule, counts)
    return tokens, counts


def convert_top_p(value: object) -> Array:
    """Return `top_p` as float32. A denormal number would count as 0, which selects no token."""
    top_p = convert_scalar("top_p", value, np.float32, 0.0, math.inf)
    is_valid, rule = (top_p >= 1e-30) & (top_p <= 1), "`top_p` must be above 0 and at most 1"
    return get_namespace(top_p).assert_condition(is_valid, rule, top_p)
