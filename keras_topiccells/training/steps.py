"""The compiled training and scoring steps, on one replica or on many."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from keras_topiccells.backend import distribution
from keras_topiccells.backend.compat import keras
from keras_topiccells.models.network import Example
from keras_topiccells.training.batches import Batch, iterate_batches, stack_examples
from keras_topiccells.training.model import TrainableModel
from keras_topiccells.training.options import Schedule

_CLIP_NORM = 5.0
_SCORING_BATCH_TOKENS = 4096  # each token has a logit for every word


class SummedAdamW(keras.optimizers.AdamW):
    """AdamW for gradients that are already summed over the replicas.

    Keras 3 would clip each replica's gradients first, and then sum them.
    """

    def aggregate_gradients(self, pairs: Iterable) -> Iterable:
        return pairs

    _all_reduce_sum_gradients = aggregate_gradients  # Keras 3's name


def _get_batch_signature(example: Example) -> dict[str, tf.TensorSpec]:
    """Allow any batch size and any length, so that a function is traced once."""
    return {
        name: tf.TensorSpec(
            [None, *(value.shape[1:] if name in example.features else [None])], value.dtype
        )
        for name, value in stack_examples([example]).items()
    }


def _compile_for_replicas(function: Callable[..., tf.Tensor], *signature: object) -> Callable:
    """Run `function`, whose result is the same on all replicas, under the current strategy."""
    strategy = tf.distribute.get_strategy()

    def run_replicas(*args: tf.Tensor) -> tf.Tensor:
        return strategy.experimental_local_results(strategy.run(function, args))[0]

    return tf.function(run_replicas, signature, autograph=False)


def _compute_shard_totals(model: TrainableModel, batch: Batch, training: bool) -> tf.Tensor:
    """Return the cross-entropy, penalty and token count of this replica's shard of `batch`."""
    weight, replica_count = 1.0, distribution.count_replicas()
    if replica_count > 1:  # a replica without rows takes one, with weight 0
        replica_index = distribution.get_replica_index()
        first_row = tf.minimum(replica_index, tf.shape(batch["targets"])[0] - 1)
        weight = tf.cast(tf.equal(first_row, replica_index), tf.float32)
        batch = {name: rows[first_row::replica_count] for name, rows in batch.items()}
    losses, penalties = model(batch, training=training)
    token_count = tf.math.count_nonzero(batch["targets"], dtype=tf.float32)
    return weight * tf.stack([tf.reduce_sum(losses), tf.reduce_sum(penalties), token_count])


def create_loss_function(model: TrainableModel, examples: Sequence[Example]) -> Callable[[], float]:
    """Return a function for the cross-entropy per token. Every worker must call that function."""
    compute_totals = _compile_for_replicas(
        lambda batch: distribution.sum_over_replicas([_compute_shard_totals(model, batch, False)])[
            0
        ],
        _get_batch_signature(examples[0]),
    )
    batch_size = max(1, _SCORING_BATCH_TOKENS // max(len(ids) + 1 for ids, _ in examples))

    def compute_loss() -> float:
        totals = [compute_totals(batch).numpy() for batch in iterate_batches(examples, batch_size)]
        loss, _, token_count = np.sum(totals, axis=0, dtype=np.float64)
        return float(loss / token_count)

    return compute_loss


def create_training_step(
    model: TrainableModel, examples: Sequence[Example], schedule: Schedule, seed: int = 0
) -> Callable[[Batch, np.float32], tf.Tensor]:
    """Compile `model` with a new optimizer, and return the function that makes one update.

    It takes a global batch and the learning-rate multiplier, and returns the batch's summed
    cross-entropy, penalty and token count.
    """
    variables = model.trainable_weights
    optimizer = SummedAdamW(
        schedule.learning_rate, schedule.weight_decay, beta_2=0.98, global_clipnorm=_CLIP_NORM
    )
    optimizer.exclude_from_weight_decay([each for each in variables if len(each.shape) < 2])
    optimizer.build(variables)
    model.compile(optimizer=optimizer)  # where callbacks look for it
    token_count = sum(len(ids) + 1 for ids, _ in examples)
    model.plan_compilation(schedule.epochs * token_count // schedule.batch_size)
    # Batches hold texts of similar length, so dividing by their own token count would give short
    # texts more weight.
    mean_batch_tokens = schedule.batch_size * token_count / len(examples)

    def apply_gradients(gradients: list[tf.Tensor], multiplier: tf.Tensor) -> None:
        # Between steps the optimizer holds the peak learning rate, so callbacks may change it.
        peak_learning_rate = tf.identity(optimizer.learning_rate)
        optimizer.learning_rate.assign(peak_learning_rate * multiplier)
        optimizer.apply_gradients(zip(gradients, variables))
        optimizer.learning_rate.assign(peak_learning_rate)

    if not tf.distribute.has_strategy():  # a strategy's updates cannot run in a nested function
        apply_gradients = tf.function(apply_gradients, jit_compile=model.uses_xla, autograph=False)

    def run_step(batch: Batch, multiplier: tf.Tensor) -> tf.Tensor:
        # Philox's counter and key: each step has its own stream, which a resumed run reproduces.
        step_index = tf.cast(tf.convert_to_tensor(optimizer.iterations), tf.int64)
        model.random.reset(tf.stack([0, step_index, seed]))
        with tf.GradientTape() as tape:
            totals = _compute_shard_totals(model, batch, True)
            objective = (totals[0] + totals[1]) / mean_batch_tokens
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for gradient, variable in zip(tape.gradient(objective, variables), variables)
        ]
        totals, *gradients = distribution.sum_over_replicas([totals, *gradients])
        apply_gradients(gradients, multiplier)
        return totals

    return _compile_for_replicas(run_step, _get_batch_signature(examples[0]), tf.TensorSpec([]))
