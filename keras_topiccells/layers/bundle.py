"""Saves models and layers that share sublayers in one file, and restores that sharing."""

from typing import Any, Self

from keras_topiccells.backend.compat import (
    Layer,
    count_symbolic_calls,
    deserialize,
    keras,
    list_sublayers,
    register,
    serialize,
    shift_call_indices,
    track_layer_list,
)

_REFERENCE_CLASS = "keras_topiccells>BundledLayer"


@register
class Bundle(keras.Model):
    """A container of named models, layers and cells that saves each shared layer once.

    Keras serializes a shared cell, gate or embedding once per parent, and then cannot load the
    file. A bundle's config is a table with one entry for each layer.

    >>> import os, tempfile
    >>> from keras_topiccells import ActionWrapper, ReadingGate, SCLSTMCell
    >>> cell, gate = SCLSTMCell(8, 3), ReadingGate(3)
    >>> bundle = Bundle(training=ActionWrapper(cell, gate), inference=ActionWrapper(cell, gate))
    >>> bundle["training"].build((None, 5))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     bundle.save(os.path.join(directory, "both.keras"))
    ...     loaded = keras.models.load_model(os.path.join(directory, "both.keras"))
    >>> loaded["training"].gate is loaded["inference"].gate
    True
    """

    def __init__(self, **parts: Layer) -> None:
        super().__init__()
        for name, part in parts.items():
            if not isinstance(part, keras.layers.Layer):
                raise TypeError(f"`{name}` must be a Keras model, layer or cell, got {part!r}.")
        self.part_names = tuple(sorted(parts))
        self.parts = [parts[name] for name in self.part_names]
        track_layer_list(self, self.parts)
        self.built = True
        self.get_config()  # raises errors now, before `save` has truncated the file

    def __getitem__(self, name: str) -> Layer:
        if name not in self.part_names:
            raise KeyError(f"This bundle contains {', '.join(self.part_names)}; got {name!r}.")
        return self.parts[self.part_names.index(name)]

    def get_config(self) -> dict[str, Any]:
        table = _LayerTable()
        parts = {
            name: table.add_layer(self[name], serialize(self[name])) for name in self.part_names
        }
        table.check_sharing()
        return {"table": table.configs, "parts": parts}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict | None = None) -> Self:
        layers: list[Layer] = []
        initial_call_counts: list[int] = []

        class BundledLayer:
            @staticmethod
            def from_config(config: dict[str, Any]) -> Layer:
                return layers[config["index"]]

        with keras.utils.custom_object_scope(
            {**(custom_objects or {}), _REFERENCE_CLASS: BundledLayer}
        ):
            for entry in config["table"]:
                earlier_calls = {
                    layers[index].name: count_symbolic_calls(layers[index])
                    - initial_call_counts[index]
                    for index in entry["uses"]
                }
                layer_config = shift_call_indices(entry["layer"], earlier_calls)
                build_config = _restore_shape_tuples(layer_config.get("build_config"))
                layers.append(deserialize({**layer_config, "build_config": build_config}))
                initial_call_counts.append(count_symbolic_calls(layers[-1]))
        return cls(**{name: layers[index] for name, index in config["parts"].items()})


class _LayerTable:
    """Layer configs in topological order, in which sublayers are replaced by table indices."""

    def __init__(self) -> None:
        self.configs: list[dict[str, Any]] = []
        self._indices: dict[Layer, int] = {}

    def add_layer(self, layer: Layer, config: dict[str, Any]) -> int:
        """Add `layer` unless it is already in the table, and return its index."""
        if layer not in self._indices:
            uses: list[int] = []
            config = {**config, "config": self._insert_references(config["config"], layer, uses)}
            self._indices[layer] = len(self.configs)
            self.configs.append({"layer": config, "uses": uses})
        return self._indices[layer]

    def check_sharing(self) -> None:
        """Check that no layer in the table is one that its parent would create again on loading."""
        reachable: list[set[int]] = []
        for parent, entry in zip(self._indices, self.configs):
            reachable.append(
                set(entry["uses"]).union(*(reachable[index] for index in entry["uses"]))
            )
            for layer in list_sublayers(parent, recursive=True):
                index = self._indices.get(layer)
                if index is not None and index not in reachable[-1] and layer.weights:
                    raise ValueError(
                        f"{parent.name!r} creates {layer.name!r} itself, so a saved bundle cannot "
                        f"share it. Omit it, and read it from {parent.name!r} after loading."
                    )

    def _insert_references(self, value: Any, parent: Layer, uses: list[int]) -> Any:
        """Replace the sublayer configs in `value` by references, and append those to `uses`."""
        if isinstance(value, list | tuple):
            return type(value)(self._insert_references(each, parent, uses) for each in value)
        if not isinstance(value, dict):
            return value
        layer = _find_sublayer(value, parent)
        if layer is None:
            return {key: self._insert_references(each, parent, uses) for key, each in value.items()}
        # A Functional model records its calls to a layer in that layer's entry.
        calls = {key: value[key] for key in ("name", "inbound_nodes") if key in value}
        uses.append(self.add_layer(layer, {key: value[key] for key in value if key not in calls}))
        names = {
            "module": None,
            "class_name": _REFERENCE_CLASS,
            "registered_name": _REFERENCE_CLASS,
        }
        return {**names, "config": {"index": uses[-1], "name": layer.name}, **calls}


def _restore_shape_tuples(value: Any) -> Any:
    """Convert shapes from JSON lists to tuples; Keras 2's `RNN` reads a list as several inputs."""
    if isinstance(value, dict):
        return {key: _restore_shape_tuples(each) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    is_shape = all(isinstance(each, int | None) for each in value)
    return tuple(value) if is_shape else [_restore_shape_tuples(each) for each in value]


def _find_sublayer(config: dict[str, Any], parent: Layer) -> Layer | None:
    """Return the direct sublayer of `parent` that `config` describes, or None."""
    if "class_name" not in config or not isinstance(config.get("config"), dict):
        return None
    name = config["config"].get("name")
    matches = [layer for layer in list_sublayers(parent) if layer.name == name]
    if len(matches) > 1:
        raise ValueError(
            f"{parent.name!r} has {len(matches)} layers named {name!r}, which a saved bundle "
            "cannot distinguish. Give each a unique `name`."
        )
    return matches[0] if matches else None
