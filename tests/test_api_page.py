"""docs/api.md must list every public name, as the code has it."""

import inspect
import pkgutil
import re
from operator import attrgetter
from pathlib import Path
from types import FunctionType

import tensorflow as tf

import keras_topiccells as ktc

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| \[`([\w.]+)`\]\(\S+\)(?:`(\(.*\))`)? \|", re.MULTILINE)
# Methods that only the package or Keras calls.
INTERNAL = {
    *("add_standard_weight", "build_parts", "create_single_step_recurrence", "top_size"),
    *("get_initial_state", "reset_states", "states"),
    *("defer_projection", "extend_carry", "project", "readout", "state", "top"),
    *("parse_input", "parse_supported_input", "encode_pairs", "encode_example"),
    *("get_default_options", "generate_outputs", "compute_metrics"),
    *("normalize_text", "build_references"),
}


def read_table_rows():
    return ROW.findall((DOCS / "api.md").read_text(encoding="utf-8"))


def resolve_name(name):
    if name.startswith("text."):
        return pkgutil.resolve_name(f"keras_topiccells.{name}")
    return attrgetter(name)(ktc)


def format_signature(value):
    """Without annotations and `self`, and with `...` for a default that is a function."""
    if inspect.isclass(value) and issubclass(value, tf.keras.layers.Layer):
        value = value.__init__  # Python 3.11.2 prefers Keras's `__new__` to an inherited `__init__`
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(value).parameters.values()
        if each.name != "self"
    ]
    return re.sub("<.*?>", "...", str(inspect.Signature(parameters))).replace("'", '"')


def test_signatures_match_code():
    for name, documented in read_table_rows():
        value = resolve_name(name)
        if documented or not (inspect.isclass(value) or isinstance(value, property)):
            assert documented == format_signature(value), name


def test_every_public_name_is_listed():
    listed = [name for name, _ in read_table_rows()]
    values = list(map(resolve_name, listed))
    methods = [
        (resolve_name(owner), method)
        for owner, _, method in (name.rpartition(".") for name in listed)
        if owner and inspect.isclass(resolve_name(owner))
    ]

    def is_listed(cls, owner, method):
        """Under the class, one of its bases, or another subclass of the method's owner."""
        return any(
            name == method and (issubclass(cls, other) or issubclass(other, owner))
            for other, name in methods
        )

    absent = set()
    for package in (ktc, ktc.models, ktc.metrics):
        for name in package.__all__:
            value = getattr(package, name)
            if value not in values:
                absent.add(name)
            for owner in getattr(value, "__mro__", ()):
                if not owner.__module__.startswith("keras_topiccells"):
                    continue
                absent.update(
                    f"{name}.{method}"
                    for method, member in vars(owner).items()
                    if isinstance(member, FunctionType | classmethod | staticmethod | property)
                    and not (method.startswith("_") or method in INTERNAL)
                    and not hasattr(tf.keras.layers.Layer, method)
                    and not is_listed(value, owner, method)
                )
    assert not absent, "Add these to docs/api.md, or to INTERNAL."


def test_links_resolve_to_headings():
    for page, anchor in re.findall(r"\]\((\w+\.md)#?(.*?)\)", (DOCS / "api.md").read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert anchor in ["", *anchors], page
