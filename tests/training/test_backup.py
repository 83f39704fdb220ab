"""The backup file, and other files at its path."""

import io
import shutil
import zipfile

import numpy as np
import pytest

from keras_topiccells.models import archive
from tests.training.toy import (
    PAIRS,
    ToyGenerator,
    create_step_callback,
    raise_interrupt,
    summarize_training,
    train_toy,
)


def raise_disk_full(*_):
    raise OSError("No space left on device")


@pytest.fixture(scope="module")
def interrupted_backup_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("backup") / "run.backup"
    generator = train_toy(
        backup=path, backup_every=0, callbacks=[create_step_callback(11, raise_interrupt)]
    )
    assert generator.history.interrupted
    return path


@pytest.fixture
def backup(interrupted_backup_path, tmp_path):
    return shutil.copy(interrupted_backup_path, tmp_path / "run.backup")


def test_backup_remains_until_model_is_saved(backup, monkeypatch, capsys):
    out = backup.with_name("model.keras")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(ToyGenerator, "save", raise_disk_full)
        train_toy(backup=backup, backup_every=1e6, out=out)
    train_toy(backup=backup, out=out, verbose=True)
    assert "resuming from the backup, after step 10 of 60" in capsys.readouterr().err
    assert list(backup.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"data": PAIRS[1:]}, "the training data"),
        ({"valid": PAIRS[:2]}, "the validation data"),
        ({"dropout": 0.1}, "the model's options"),
        ({"learning_rate": 0.1}, "`learning_rate`"),
    ],
)
def test_backup_of_other_run_is_refused_and_kept(backup, change, difference):
    before = backup.read_bytes()
    with pytest.raises(ValueError, match=f"differs in {difference}"):
        train_toy(backup=backup, **change)
    assert backup.read_bytes() == before


def test_further_training_resumes_only_from_same_weights(tmp_path):
    def continue_training(seed=0, **options):
        generator = train_toy(epochs=1, seed=seed)
        return summarize_training(train_toy(generator, epochs=3, **options))

    options = {"backup": tmp_path / "run.backup", "backup_every": 0}
    continue_training(callbacks=[create_step_callback(8, raise_interrupt)], **options)
    with pytest.raises(ValueError, match="the initial weights"):
        continue_training(seed=1, **options)
    np.testing.assert_equal(continue_training(**options), continue_training())


def test_other_files_are_refused_and_kept(backup):
    notes, model = backup.with_name("notes.txt"), backup.with_name("model.keras")
    notes.write_text("mine")
    archive.write_archive(model, {"kind": "train_toy"}, {})
    backup.write_bytes(backup.read_bytes()[:500])
    for path in (notes, model, backup):
        before = path.read_bytes()
        with pytest.raises(ValueError, match="damaged or is not a backup"):
            train_toy(backup=path)
        assert path.read_bytes() == before
    for path in (backup.parent, model):
        with pytest.raises(ValueError, match="not a directory or `out`"):
            train_toy(backup=path, out=model)


def test_file_created_during_training_is_kept(tmp_path):
    path = tmp_path / "run.backup"
    callback = create_step_callback(2, lambda _: path.write_text("mine"))
    with pytest.warns(UserWarning, match="continues without a new backup|was not removed"):
        generator = train_toy(backup=path, backup_every=0, epochs=2, callbacks=[callback])
    assert (path.read_text(), len(generator.history.epochs)) == ("mine", 2)


def test_pickled_array_is_not_loaded(backup, interrupted_backup_path):
    np.save(pickled := io.BytesIO(), np.array([print], object))
    with zipfile.ZipFile(interrupted_backup_path) as old, zipfile.ZipFile(backup, "w") as new:
        for name in old.namelist():
            new.writestr(name, pickled.getvalue() if name == "weights/0.npy" else old.read(name))
    with pytest.raises(ValueError, match="is damaged.*allow_pickle"):
        train_toy(backup=backup)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backup": True}, "`backup` must be the path of a file, got True"),
        ({"backup": "missing/run.backup"}, "Cannot write 'missing/run.backup'"),
        ({"backup": "run.backup", "backup_every": -1}, "`backup_every` must be"),
        ({"backup_every": 5}, "`backup_every` needs `backup`"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        train_toy(**options)
