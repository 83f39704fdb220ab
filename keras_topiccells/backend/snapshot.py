"""Detects changes to the Python values that a traced graph holds as constants."""

import dis
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import chain
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from keras_topiccells.backend.compat import is_bookkeeping_attribute, keras, list_sublayers

_Names = tuple[str, ...] | None  # the attributes to follow in a plain object; None for all


class Snapshot:
    """The values reachable from some layers and functions.

    It follows attributes, containers, closures and the globals of the user's functions. Tensors,
    variables and other objects of libraries are compared by identity, NumPy arrays by content.
    """

    def __init__(self, roots: Sequence[Any] = ()) -> None:
        self._values: list[Any] = []
        self._readers: list[Callable[[], Iterable[Any]]] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        pending: list[tuple[Any, _Names]] = [(root, None) for root in roots]
        visited = set()
        while pending:
            value, names = pending.pop()
            self._values.append(value)
            if (id(value), names) not in visited:
                visited.add((id(value), names))
                children, names = self._watch_children(value, names)
                pending += [(child, names) for child in children]
        self._raw_values = self._read_raw_values(roots)

    def __reduce__(self) -> Any:
        return Snapshot, ()  # a copied layer must not watch the original's attributes

    def is_current(self, roots: Sequence[Any]) -> bool:
        """Whether `roots` still lead to the recorded values."""
        if any(array.tobytes() != content for array, content in self._arrays):
            return False
        raw_values = self._read_raw_values(roots)
        if _compare_elements(operator.is_, raw_values, self._raw_values):
            return True
        # Something was assigned. Only a traversal can exclude Keras's bookkeeping.
        if not _compare_elements(_is_same_value, Snapshot(roots)._values, self._values):
            return False
        self._raw_values = raw_values
        return True

    def _read_raw_values(self, roots: Sequence[Any]) -> list[Any]:
        return list(chain(roots, *map(operator.call, self._readers)))

    def _watch_values(self, reader: Callable[[], Iterable[Any]]) -> list[Any]:
        self._readers.append(reader)
        return list(reader())

    def _watch_children(self, value: Any, names: _Names) -> tuple[list[Any], _Names]:
        """Return the values that `value` refers to, and the attributes to follow in them."""
        if isinstance(value, np.ndarray):
            self._arrays.append((value, value.tobytes()))
        elif isinstance(value, dict):
            return self._watch_values(partial(chain, value, value.values())), names
        elif isinstance(value, list | tuple | set):
            return self._watch_values(partial(iter, value)), names
        elif isinstance(value, partial):
            return [value.func, value.args, value.keywords], None
        elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return [value.__func__, value.__self__], _find_names(value.__code__, "LOAD_")
        elif isinstance(value, FunctionType):
            nonlocals = self._watch_values(partial(_read_nonlocals, value))
            return nonlocals, _find_names(value.__code__, "LOAD_")
        elif isinstance(value, keras.layers.Layer):
            attributes = self._watch_attributes(value)
            configuration = [
                each for name, each in attributes if not is_bookkeeping_attribute(name)
            ]
            return configuration + list_sublayers(value), None
        elif isinstance(value, tf.Module | SimpleNamespace) or _is_user_module(
            type(value).__module__
        ):
            attributes = self._watch_attributes(value)
            names = None if callable(value) else names
            return [each for name, each in attributes if names is None or name in names], None
        return [], None

    def _watch_attributes(self, value: Any) -> list[tuple[str, Any]]:
        """List the instance attributes, and the data attributes of the user's classes."""
        classes = [cls for cls in type(value).__mro__ if _is_user_module(cls.__module__)]
        namespaces = [getattr(value, "__dict__", {}), *map(vars, classes)]
        self._readers += [partial(chain, each, each.values()) for each in namespaces]
        return [
            (name, attribute)
            for namespace in namespaces
            for name, attribute in sorted(namespace.items())  # Keras 2's assignment reorders them
            if namespace is namespaces[0] or not isinstance(attribute, FunctionType)
        ]


def _compare_elements(is_match: Callable[[Any, Any], bool], new: list[Any], old: list[Any]) -> bool:
    return len(new) == len(old) and all(map(is_match, new, old))


def _is_same_value(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and type(new) in (int, float, str) and new == old)


def _read_nonlocals(function: FunctionType) -> list[Any]:
    """List the closure values of a function and, if it is the user's, the globals that it reads."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is unassigned
            values.append(cell.cell_contents)
    if _is_user_module(function.__globals__.get("__name__")):
        values += map(function.__globals__.get, _find_names(function.__code__, "LOAD_GLOBAL"))
    return values


@lru_cache(maxsize=1024)
def _find_names(code: CodeType, opname_prefix: str) -> tuple[str, ...]:
    """List the global and attribute names in matching instructions, nested functions included."""
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            names += _find_names(instruction.argval, opname_prefix)
        elif instruction.opcode in dis.hasname and instruction.opname.startswith(opname_prefix):
            names.append(instruction.argval)
    return tuple(names)


@cache
def _is_user_module(name: str | None) -> bool:
    """Whether a module is outside this package, the standard library and installed packages."""
    package = str(name).partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in path or "dist-packages" in path
    return not (is_installed or package in ("keras_topiccells", *sys.stdlib_module_names))
