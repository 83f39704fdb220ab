"""The types of code that runs on any array namespace."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

if TYPE_CHECKING:
    import tensorflow as tf

Array: TypeAlias = Union[np.ndarray, "tf.Tensor"]
Tree: TypeAlias = Array | Sequence["Tree"] | Mapping[str, "Tree"] | None
Weights: TypeAlias = Mapping[str, Array]
Namespace: TypeAlias = ModuleType  # `numpy_namespace` or `tensorflow_namespace`
