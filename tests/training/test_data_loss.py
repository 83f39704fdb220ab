"""Training neither degrades a good model nor loses a trained one."""

import errno
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import keras_topiccells as ktc
from keras_topiccells.backend.compat import keras
from keras_topiccells.cli import main
from keras_topiccells.text.datasets import demo_path
from keras_topiccells.training.replay import create_replay
from tests.models.samples import get_sample_path
from tests.training.toy import ToyGenerator, create_step_callback, raise_interrupt, train_toy

TOPIC_PAIRS = [("dog, hat", "The dog finds a hat."), ("cat, kite", "The cat wants a kite.")] * 4
NEW_ROWS = {
    "topics": [
        ("cat, beach", "The cat sleeps on the beach."),
        ("boy, garden", "A boy sleeps in the garden."),
        ("girl, basket", "The girl carries a basket."),
        ("dog, tree", "The dog sleeps under a tree."),
        ("farmer, song", "Our farmer sings a song."),
    ],
    "acts": [
        ("inform(name=Bo; food=Thai)", "Thai food is what Bo serves."),
        ("inform(name=Al; area=Soho)", "In Soho you will find Al."),
        ("inform(name=Cy; price=low; kids=yes)", "Cy welcomes children and is cheap."),
        ("recommend(name=Di; near=the park)", "Near the park, try Di."),
        ("inform(name=Ed; terrace=no)", "There is no terrace at Ed."),
    ],
}


def stop_training(callback):
    callback.model.stop_training = True


@pytest.mark.parametrize("name", NEW_ROWS)
def test_further_training_halves_the_new_loss_and_keeps_the_old_score(name):
    generator_class = {"acts": ktc.ActGenerator, "topics": ktc.TopicGenerator}[name]
    generator = generator_class.train(demo_path(name), verbose=False)

    def compute_scores():
        loss = np.log(generator.evaluate(NEW_ROWS[name])["perplexity"])
        return loss, generator.evaluate(demo_path(name))["bleu"]

    initial_loss, initial_bleu = compute_scores()
    generator.fit(NEW_ROWS[name], verbose=False)
    loss, bleu = compute_scores()
    assert loss < initial_loss / 2
    assert bleu > 0.9 * initial_bleu


def test_rows_that_cover_the_vocabulary_get_no_replay():
    generator = ktc.load(get_sample_path("topics"))
    pairs = [(("dog",), " ".join(generator.vocabulary.tokens))]
    assert create_replay(generator, pairs, pytest.fail, np.random.default_rng(0)).count == 0


@pytest.mark.parametrize("validation", [{}, {"valid": None, "validation_split": 0}])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_starting_weights_are_kept_if_no_epoch_improves_on_them(validation, is_stopped):
    generator = train_toy(epochs=2)
    weights, best_epoch = list(generator.network.weights.values()), generator.history.best_epoch
    callbacks = [create_step_callback(7, stop_training)] * is_stopped
    with pytest.warns(UserWarning, match="The model is unchanged"):
        train_toy(generator, learning_rate=100.0, epochs=2, callbacks=callbacks, **validation)
    np.testing.assert_equal(list(generator.network.weights.values()), weights)
    assert generator.history.best_epoch == best_epoch


def test_interrupted_training_never_replaces_an_existing_file(tmp_path):
    for name in ("model.keras", "model.interrupted.keras", "model.interrupted-2.keras"):
        contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.warns(UserWarning, match=re.escape(f"saved in '{tmp_path / name}'")):
            train_toy(
                out=tmp_path / "model.keras", callbacks=[create_step_callback(7, raise_interrupt)]
            )
        assert {*tmp_path.iterdir()} == {*contents, tmp_path / name}
        assert all(path.read_bytes() == content for path, content in contents.items())


@pytest.mark.parametrize("has_free_disk", [True, False])
def test_model_stays_reachable_if_the_final_save_fails(tmp_path, monkeypatch, has_free_disk):
    save, output_path = ToyGenerator.save, tmp_path / "model.keras"

    def save_to_full_disk(generator, path):
        if path == output_path or not has_free_disk:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(generator, path)

    monkeypatch.setattr(ToyGenerator, "save", save_to_full_disk)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    with pytest.raises(OSError, match="model.keras': No space") as caught:
        train_toy(epochs=1, out=output_path)
    assert len(caught.value.generator.history.epochs) == 1
    named_paths = [Path(path) for path in re.findall("saved in '(.*)'", str(caught.value))]
    assert named_paths == list(tmp_path.rglob("*.keras"))
    assert len(named_paths) == has_free_disk


@pytest.mark.parametrize("patience", [1, 9])
def test_early_stopping_restores_its_own_best_epoch(patience):
    epoch_weights = []
    recorder = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: epoch_weights.append(recorder.model.get_weights())
    )
    # The training loss falls, so its maximum is in the first epoch.
    stopping = keras.callbacks.EarlyStopping(
        "loss", patience=patience, mode="max", restore_best_weights=True
    )
    generator = train_toy(epochs=3, valid=None, validation_split=0, callbacks=[recorder, stopping])
    np.testing.assert_equal(list(generator.network.weights.values()), epoch_weights[0])
    assert generator.history.best_epoch == 1 < len(epoch_weights)


def test_weights_that_a_callback_sets_at_the_end_are_kept():
    callback = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: callback.model.set_weights([np.ones((11, 11))])
    )
    assert (
        train_toy(epochs=1, callbacks=[callback]).network.weights["embedding/embeddings"] == 1
    ).all()


@pytest.mark.parametrize(
    ("generator_class", "pairs", "policy", "options"),
    [
        (ktc.TopicGenerator, TOPIC_PAIRS, "mixed_float16", {"layers": 2}),
        (ktc.ActGenerator, NEW_ROWS["acts"], "mixed_bfloat16", {"layers": 2}),
    ],
)
def test_model_checkpoint_opens_and_the_global_policy_is_ignored(
    tmp_path, generator_class, pairs, policy, options
):
    callbacks = [keras.callbacks.ModelCheckpoint(str(tmp_path / "checkpoint.keras"))]
    sizes = {"units": 4, "embedding_size": 4, "epochs": 1, "validation_split": 0}
    keras.mixed_precision.set_global_policy(policy)
    try:
        generator = generator_class.train(pairs, callbacks=callbacks, **sizes, **options)
        result = generator.generate(pairs[0][0], mode="greedy")
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert ktc.load(tmp_path / "checkpoint.keras").generate(pairs[0][0], mode="greedy") == result


@pytest.mark.parametrize("task_type", ["evaluator", "ps"])
def test_task_outside_training_is_refused(tmp_path, monkeypatch, capsys, task_type):
    cluster = {"worker": ["127.0.0.1:1"], task_type: ["127.0.0.1:2"]}
    task = {"type": task_type, "index": 0}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    assert main(["train", str(demo_path("acts")), "--out", str(tmp_path / "model.keras")]) == 1
    assert f"task type '{task_type}'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    ("name", "usable_input", "unusable_input", "metric"),
    [
        ("acts", "inform(name=Bo; food=Thai)", "inform(color=red)", "slot_error"),
        ("topics", "dog, hat", ",", "topic_coverage"),
    ],
)
def test_evaluate_scores_a_skipped_input_as_an_empty_output(
    name, usable_input, unusable_input, metric
):
    generator = ktc.load(get_sample_path(name))
    text = generator.generate(usable_input)[0].text
    scores = generator.evaluate([(usable_input, text), (unusable_input, text)])
    assert (scores["skipped"], scores[metric]) == (1, 0.5)
    assert scores["bleu"] == pytest.approx(100 / np.e)  # the brevity penalty of half the length
