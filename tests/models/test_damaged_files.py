"""`load` refuses an inconsistent file with one ValueError, before it reads any array."""

import json
import zipfile
from functools import reduce
from operator import getitem

import pytest

import keras_topiccells as ktc
from keras_topiccells.models import archive
from tests.models.samples import get_sample_path


@pytest.fixture(autouse=True)
def forbid_reading_arrays(monkeypatch):
    monkeypatch.setattr(archive, "read_array", lambda *_: pytest.fail("an array was read"))


def write_edited_copy(directory, name, member_name, edit):
    path = directory / "edited.keras"
    with (
        zipfile.ZipFile(get_sample_path(name)) as old,
        zipfile.ZipFile(path, "w") as new,
    ):
        for each in old.namelist():
            new.writestr(each, edit(old.read(each)) if each == member_name else old.read(each))
    return path


@pytest.mark.parametrize(
    ("name", "field", "value", "message"),
    [
        ("acts", "settings.architecture.units", 4096, r"shape \(\d+, 16384\)"),
        ("acts", "settings.architecture.layers", 8, "cells0/kernel"),
        ("topics", "settings.architecture.units", 4097, "from 1 to 4096"),
        ("topics", "settings.architecture.units", "9", "architecture.units"),
        ("topics", "settings.architecture.model", "gpt", "`model` must be one of"),
        ("topics", "settings.architecture.inflections", [[1, 10**6, 0]], "`inflections`"),
        ("topics", "settings.habits.lengths", [], "`habits`"),
        ("acts", "settings.inventory.lengths", [1.0], "`lengths`"),
        ("acts", "settings.inventory.slots", {"new": "new"}, "placeholder for each slot"),
        ("acts", "settings.inventory.cues.kids.weights", {"": [1.0]}, "cues of 'kids'"),
        ("acts", "settings.inventory.cues", [], "inventory.cues"),
        ("acts", "settings.longest", None, "longest"),
        ("acts", "tokenizer.spellings", {"a": 1}, "tokenizer.spellings"),
        ("acts", "vocabulary", [1, 2], "vocabulary"),
        ("acts", "history.epochs", 3, "history.epochs"),
        ("acts", "kind", ["acts"], "kind"),
        ("acts", "format_version", "1", "damaged"),
    ],
)
def test_invalid_field_is_refused(tmp_path, name, field, value, message):
    def set_field(content):
        description, (*parents, key) = json.loads(content), field.split(".")
        reduce(getitem, parents, description)[key] = value
        return json.dumps(description)

    with pytest.raises(ValueError, match=message):
        ktc.load(write_edited_copy(tmp_path, name, "topiccells.json", set_field))


@pytest.mark.parametrize(
    ("member_name", "edit"),
    [
        ("topiccells.json", lambda _: "[" * 200_000),
        ("topiccells.json", lambda _: "[]"),
        ("weights/word_bias.npy", lambda content: content[:-4]),
        ("weights/word_bias.npy", lambda content: content.replace(b"<f4", b"<i4")),
        ("weights/word_bias.npy", lambda content: content.replace(b"{", b"(", 1)),
    ],
)
def test_damaged_member_is_refused(tmp_path, member_name, edit):
    with pytest.raises(ValueError, match="is damaged"):
        ktc.load(write_edited_copy(tmp_path, "topics", member_name, edit))


def test_oversized_description_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "MAX_DESCRIPTION_BYTES", 100)
    with pytest.raises(ValueError, match="over the limit"):
        ktc.load(get_sample_path("topics"))
