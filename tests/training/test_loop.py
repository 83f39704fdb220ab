"""The loop, the batches and the validation split, on a model that trains instantly."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_topiccells.backend.compat import keras
from keras_topiccells.models.history import History
from keras_topiccells.models.network import Example
from keras_topiccells.training import model as trainable_model
from keras_topiccells.training.batches import iterate_batches, stack_examples
from keras_topiccells.training.loop import TrainingLoop
from keras_topiccells.training.options import Schedule
from keras_topiccells.training.steps import create_loss_function
from keras_topiccells.training.validation_split import split_pairs
from tests.training.toy import create_bigram_model, raise_interrupt, train_toy

EXAMPLES = [Example([4, 5], {"scale": np.float32(0)})] * 8
REVERSED_EXAMPLES = [Example([5, 4], {"scale": np.float32(0)})] * 8


def train_model(model, validation_examples, schedule, *callbacks, history=None):
    history, rng = history or History(), np.random.default_rng(0)
    TrainingLoop(
        model, EXAMPLES, validation_examples, schedule, history, rng, callbacks
    ).run_training()
    return history


def compute_loss(model, examples):
    return create_loss_function(model, examples)()


def create_epoch_callback(epoch_index, action):
    return keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: action() if epoch == epoch_index else None
    )


def test_early_stopping_keeps_best_epoch():
    model = create_bigram_model()
    history = train_model(model, REVERSED_EXAMPLES, Schedule(30, 4, 0.3, patience=2))
    losses = [logs["val_loss"] for logs in history.epochs]
    assert len(losses) == history.best_epoch + 2 < 30
    assert compute_loss(model, REVERSED_EXAMPLES) == pytest.approx(min(losses))


def test_interrupt_keeps_best_epoch():
    model, schedule = create_bigram_model(), Schedule(9, 4, 0.3)
    history = train_model(model, EXAMPLES, schedule, create_epoch_callback(2, raise_interrupt))
    assert (history.interrupted, history.best_epoch) == (True, 2)
    assert compute_loss(model, EXAMPLES) == pytest.approx(history.epochs[1]["val_loss"])
    with pytest.raises(KeyboardInterrupt):
        train_model(model, EXAMPLES, schedule, create_epoch_callback(0, raise_interrupt))


@pytest.mark.filterwarnings("ignore:The model is unchanged")
@pytest.mark.parametrize(("examples", "best_epoch"), [(REVERSED_EXAMPLES, 1), (EXAMPLES, 3)])
def test_interrupt_does_not_degrade_trained_model(examples, best_epoch):
    model, callback = create_bigram_model(), create_epoch_callback(2, raise_interrupt)
    history = train_model(model, examples, Schedule(1, 4, 0.3))
    train_model(model, examples, Schedule(9, 4, 0.3, burn_in=1.0), callback, history=history)
    losses = [logs["val_loss"] for logs in history.epochs]
    assert (len(losses), history.best_epoch) == (3, best_epoch)
    assert compute_loss(model, examples) == pytest.approx(min(losses))


def test_divergence_keeps_best_earlier_epoch():
    model = create_bigram_model()
    callback = create_epoch_callback(1, lambda: model.set_weights([np.full((10, 10), np.nan)]))
    with pytest.warns(UserWarning, match="diverged in epoch 2"):
        history = train_model(model, EXAMPLES, Schedule(9, 4, 0.3), callback)
    assert compute_loss(model, EXAMPLES) == pytest.approx(history.epochs[0]["val_loss"])


def test_keras_callbacks_receive_logs_and_control_training(tmp_path):
    callbacks = (
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate if epoch < 2 else 1e-12),
        keras.callbacks.EarlyStopping(min_delta=1e-4),
        keras.callbacks.CSVLogger(str(tmp_path / "log.csv")),
    )
    history = train_model(create_bigram_model(), EXAMPLES, Schedule(9, 4, 0.3), *callbacks)
    assert len(history.epochs) == 3
    assert "val_loss" in (tmp_path / "log.csv").read_text()


@pytest.mark.parametrize("is_supported", [True, False])
def test_long_training_uses_xla_only_where_supported(monkeypatch, is_supported):
    monkeypatch.setattr(trainable_model, "is_xla_supported", lambda: is_supported)
    model = create_bigram_model()
    model.plan_compilation(10**6)
    assert model.uses_xla == is_supported


def test_batch_targets_are_shifted_inputs():
    examples = [Example([4, 5], {"x": np.float32(1)}), Example([6], {"x": np.float32(2)})]
    assert {name: values.tolist() for name, values in stack_examples(examples).items()} == {
        "inputs": [[1, 4, 5], [1, 6, 0]],
        "targets": [[4, 5, 2], [6, 2, 0]],
        "x": [1, 2],
    }


@given(st.lists(st.integers(1, 9), min_size=1, max_size=90), st.integers(1, 9))
def test_epoch_contains_each_example_once(lengths, batch_size):
    examples = [Example([4] * n, {"index": np.int32(i)}) for i, n in enumerate(lengths)]
    batches = iterate_batches(examples, batch_size, np.random.default_rng(0))
    indices = [batch["index"] for batch in batches]
    assert len(indices) == math.ceil(len(lengths) / batch_size)
    assert sorted(np.concatenate(indices)) == list(range(len(lengths)))


def test_validation_split_holds_out_whole_inputs():
    pairs = [(number, text) for number in range(100) for text in "ab"]
    training, validation = split_pairs(pairs, 0.1)
    assert (len(validation), sorted(training + validation)) == (20, pairs)
    assert dict(training).keys().isdisjoint(dict(validation))
    assert split_pairs(pairs[:1], 0.9) == (pairs[:1], [])


def test_validation_split_leaves_most_of_each_stratum_in_training():
    pairs = [((number // 3, number), "text") for number in range(90)]
    _, validation = split_pairs(pairs, 0.5, lambda condition: condition[:1])
    assert sorted(condition[0] for condition, _ in validation) == list(range(30))


def test_further_training_warns_about_unknown_tokens():
    generator = train_toy(epochs=1)
    with pytest.warns(UserWarning, match="50% of these texts' tokens") as caught:
        train_toy(generator, [("x", "a yak")] * 4, epochs=1)
    assert any(each.filename.endswith("toy.py") for each in caught)
