"""A generator's weights as a Keras model, which callbacks and optimizers expect."""

from copy import copy
from dataclasses import replace

import numpy as np
import tensorflow as tf

from keras_topiccells.backend import tensorflow_namespace
from keras_topiccells.backend.compat import is_xla_supported, keras
from keras_topiccells.backend.trace_context import is_inside_xla
from keras_topiccells.cells import FusableCell
from keras_topiccells.cells.dropout import create_dropout_mask
from keras_topiccells.functional.recurrence import Recurrence
from keras_topiccells.layers import FusedRNN
from keras_topiccells.models.generator import Generator
from keras_topiccells.models.network import Network
from keras_topiccells.paths import PathLike

_DTYPE = "float32"  # under any global Keras policy
# With fewer weights and fewer steps of the cell, XLA takes longer to compile than it saves.
_MIN_XLA_WEIGHTS, _MIN_XLA_STEPS = 500_000, 30_000


class TrainableModel(keras.Model):
    """Holds a copy of a generator's weights as variables of the current strategy.

    A subclass's `call(batch, training)` returns two `[batch]` tensors: each text's cross-entropy,
    summed over its tokens, and its penalty. It draws all random numbers from `random`, which
    differs between replicas, and which the training step seeds.
    """

    def __init__(self, generator: Generator) -> None:
        super().__init__(dtype=_DTYPE)
        self._generator, self._weight_names = generator, tuple(generator.network.weights)
        for name, array in generator.network.weights.items():
            self.add_weight(
                name=name.replace("/", "_"),
                shape=array.shape,
                initializer=lambda *_, array=array, **__: tf.constant(array),
            )
        self.random, self.uses_xla, self.built = tf.random.Generator.from_seed(0), False, True

    def plan_compilation(self, cell_step_count: int) -> None:
        """Decide whether to use XLA, given how often training will run the cell on a batch."""
        is_large = cell_step_count > _MIN_XLA_STEPS or self.count_params() > _MIN_XLA_WEIGHTS
        self.uses_xla = is_large and is_xla_supported()

    def export_network(self) -> Network:
        """Return a NumPy network with the current weights."""
        weights = dict(zip(self._weight_names, map(np.array, self.get_weights())))
        return self._generator.network_class(self._generator.settings, weights)

    def save(self, filepath: PathLike, *args: object, **kwargs: object) -> None:
        """Write a file that `keras_topiccells.load` opens. `ModelCheckpoint` calls this."""
        generator = copy(self._generator)
        generator.network = self.export_network()
        generator.save(filepath)

    def create_network(self, training: bool) -> Network:
        """Return the generator's network on TensorFlow, for the function being traced."""
        weights = dict(zip(self._weight_names, map(tf.convert_to_tensor, self.weights)))
        is_dropped = training and self._generator.settings.architecture.dropout
        return self._generator.network_class(
            self._generator.settings,
            weights,
            tensorflow_namespace,
            self.apply_dropout if is_dropped else lambda values: values,
            fuse_gates=is_inside_xla,
        )

    def apply_dropout(self, values: tf.Tensor) -> tf.Tensor:
        return values * self.draw_dropout_mask(tf.shape(values))

    def draw_dropout_mask(self, shape: tf.Tensor | list) -> tf.Tensor:
        rate = self._generator.settings.architecture.dropout
        return create_dropout_mask(shape, rate, _DTYPE, uniform=self.random.uniform)

    def unroll_recurrence(
        self, recurrence: Recurrence, x: tf.Tensor, mask: tf.Tensor, training: bool, **options: bool
    ) -> tf.Tensor | tuple:
        """Run `recurrence` over `[batch, time, width]` inputs in the fused loop."""
        layer = FusedRNN(
            _RecurrenceCell(recurrence),
            return_sequences=True,
            zero_output_for_mask=True,
            use_xla=None if training and self.uses_xla else False,
            **options,
        )
        return layer(x, mask=mask, training=training)


class _RecurrenceCell(FusableCell):
    """Hands `FusedRNN` a recurrence that already has its weights and its initial carry."""

    def __init__(self, recurrence: Recurrence) -> None:
        super().__init__(dtype=_DTYPE)
        self._recurrence = replace(recurrence, state=lambda carry: [recurrence.top(carry)])

    @property
    def state_size(self) -> list[int]:
        return [self._recurrence.top(self._recurrence.carry).shape[1]]

    def build_weights(self, input_size: int) -> None:
        """The `TrainableModel` owns them."""

    def recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        return self._recurrence
