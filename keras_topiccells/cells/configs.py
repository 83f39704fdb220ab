"""Mixins that write a layer's constructor arguments to its config, and read them back."""

from types import SimpleNamespace
from typing import Any, Self

from keras_topiccells.backend.compat import Layer, deserialize, serialize


class ArgumentConfig:
    """Saves the attributes named in `plain_arguments`, which need no serialization."""

    plain_arguments: tuple[str, ...] = ()

    def get_config(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.plain_arguments}
        return {**super().get_config(), **values}  # type: ignore[misc]


class NestedLayerConfig(ArgumentConfig):
    """Also saves and restores the layers named in `layer_arguments`."""

    layer_arguments: tuple[str, ...] = ()

    def get_config(self) -> dict[str, Any]:
        layers = {name: serialize(getattr(self, name)) for name in self.layer_arguments}
        return {**super().get_config(), **layers}

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: dict[str, Any] | None = None
    ) -> Self:
        layers = {
            name: deserialize(config[name], custom_objects=custom_objects)
            for name in cls.layer_arguments
            if name in config  # absent from files of earlier versions
        }
        return cls(**{**config, **layers})


class InternalLayerConfig(ArgumentConfig):
    """Saves the quantization and LoRA of the Keras layers that a layer creates for itself.

    Both change a layer's variables, so a file loads only if the layer is created with them.
    """

    def __init__(self, internal_layers: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Keras would track the layers in a list, and save them at a second path.
        self._internal = SimpleNamespace(layers=[], configs=internal_layers or {})

    def _create_internal_layer(self: Layer, cls: type[Layer], *args: Any, **kwargs: Any) -> Layer:
        """Create a `cls` from the config saved under its index, or else from the arguments."""
        config = self._internal.configs.get(str(len(self._internal.layers)))
        layer = cls.from_config(config) if config else cls(*args, dtype=self.dtype_policy, **kwargs)
        self._internal.layers.append(layer)
        return layer

    def get_config(self) -> dict[str, Any]:
        configs = self._internal.configs | {
            str(index): layer.get_config()
            for index, layer in enumerate(self._internal.layers)
            if getattr(layer, "quantization_mode", None) or getattr(layer, "lora_rank", None)
        }
        return super().get_config() | ({"internal_layers": configs} if configs else {})
