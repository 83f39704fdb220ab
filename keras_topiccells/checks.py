"""Argument checks whose errors name the argument, the rule and the value."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


def check_integer(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum`."""
    rule = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    limit = math.inf if maximum is None else maximum + 1
    return int(_check_range(name, value, Integral, minimum, limit, f"an integer {rule}"))


def check_optional_integer(
    name: str, value: object, minimum: int = 1, maximum: int | None = None
) -> int | None:
    """Like `check_integer`, but also accept None."""
    return None if value is None else check_integer(name, value, minimum, maximum)


def check_number(name: str, value: object, minimum: float = 0.0, below: float = math.inf) -> float:
    """Return `value` as a float, if `minimum <= value < below`."""
    rule = f"of at least {minimum:g}" + ("" if below == math.inf else f" and below {below:g}")
    return float(_check_range(name, value, Real, minimum, below, f"a finite number {rule}"))


def _check_range(
    name: str, value: Any, number_type: type, minimum: float, below: float, rule: str
) -> Any:
    is_number = isinstance(value, number_type) and not isinstance(value, bool)
    if not (is_number and minimum <= value < below):
        raise (ValueError if is_number else TypeError)(f"`{name}` must be {rule}, got {value!r}.")
    return value


def check_optional_type(name: str, value: Any, cls: type) -> Any:
    """Return `value`, if it is None or an instance of `cls`."""
    if not isinstance(value, cls | None):
        expected = "True, False" if cls is bool else f"a {cls.__name__}"
        raise TypeError(f"`{name}` must be {expected} or None, got {value!r}.")
    return value


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, if it is among `choices`."""
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return str(value)


def check_shape(name: str, shape: Any, **axes: int | None) -> None:
    """Check a static shape against named axes, where None is any size.

    >>> check_shape("action", (4, 3), batch=None, action_size=5)
    Traceback (most recent call last):
    ValueError: `action` must have shape [batch, action_size=5], got [4, 3].
    """
    if getattr(shape, "rank", 0) is None:
        return
    sizes = list(shape)
    if len(sizes) != len(axes) or any(
        None not in (size, expected) and size != expected
        for size, expected in zip(sizes, axes.values())
    ):
        rule = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
        raise ValueError(f"`{name}` must have shape [{rule}], got {sizes}.")


def check_floating_dtype(name: str, dtype: object) -> None:
    """Check that a tensor's dtype is a floating-point one."""
    dtype_name = getattr(dtype, "name", str(dtype))
    if "float" not in dtype_name:
        raise TypeError(
            f"`{name}` must hold floating-point vectors, got dtype {dtype_name}. "
            "Pass ids through an Embedding layer, or cast numbers to float."
        )


def get_static_width(name: str, shape: Iterable[int | None]) -> int:
    """Return the last size of a static shape, which must be known."""
    size = list(shape)[-1]
    if size is None:
        raise ValueError(
            f"The last axis of `{name}` must have a known size, got shape {list(shape)}. "
            "Set it with keras.Input or tf.ensure_shape."
        )
    return int(size)
