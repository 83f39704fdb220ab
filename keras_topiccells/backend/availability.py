"""Whether TensorFlow is installed, without importing it."""

from importlib.util import find_spec


def require_tensorflow(purpose: str) -> None:
    """Raise ModuleNotFoundError if TensorFlow is absent; `purpose` is the message's subject."""
    if find_spec("tensorflow") is None:
        raise ModuleNotFoundError(
            f"{purpose} needs TensorFlow, which is not installed and has no build for Python 3.15. "
            "Install keras_topiccells on Python 3.14. Saved generators run without TensorFlow.",
            name="tensorflow",
        )
