"""Making our layers known to `keras.models.load_model`, without importing TensorFlow early."""

import importlib
import sys
from types import ModuleType
from typing import Any

import wrapt


class _ImportObserver:
    """Imports every layer, which registers it with Keras, after TensorFlow and Keras are imported.

    If one of our modules imported them, it is only partially initialized at that point, and
    importing the layers could be circular. Registration then runs when that import finishes.
    """

    def __init__(self) -> None:
        self.frameworks = {"tensorflow", "keras"}  # each imports the other; either may finish last
        self.pending_modules: set[str] = set()
        self.is_registered = False

    def find_spec(self, name: str, *args: Any) -> None:
        """Record an import of one of our modules; the next finder in `sys.meta_path` locates it."""
        # `python -m` cannot run a module whose loader wrapt 1.14 has wrapped.
        is_observed = name.startswith(f"{__package__}.") and not name.endswith(".__main__")
        if is_observed and not self.is_registered:
            self.pending_modules.add(name)
            wrapt.register_post_import_hook(self.handle_import, name)

    def handle_import(self, module: ModuleType) -> None:
        self.frameworks.discard(module.__name__)
        self.pending_modules.discard(module.__name__)
        # A module whose import failed is pending, but absent from `sys.modules`.
        if not (self.is_registered or self.frameworks or self.pending_modules & sys.modules.keys()):
            self.is_registered = True
            importlib.import_module(f"{__package__}.layers")


def register_layers_once_keras_is_loaded() -> None:
    """Register the layers now if TensorFlow and Keras are imported, and otherwise when they are."""
    observer = _ImportObserver()
    for name in sorted(observer.frameworks):
        wrapt.register_post_import_hook(observer.handle_import, name)
    sys.meta_path.insert(0, observer)  # before wrapt's finder, which must see the new hooks
