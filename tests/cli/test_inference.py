"""`generate`, `evaluate` and the other command lines that run without TensorFlow."""

import io
import json
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from keras_topiccells.text.files import read_inputs, read_rows
from keras_topiccells.text.topics import parse_topics

DEMO_DIRECTORY = files("keras_topiccells") / "demo"
SAVED_DIRECTORY = Path(__file__).parents[1] / "models" / "saved"


@pytest.fixture(autouse=True)
def copy_saved_model(tmp_path):
    shutil.copy(SAVED_DIRECTORY / "topics-1.keras", tmp_path / "model.keras")


def set_stdin(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


def run_subprocess(*arguments, python_options=()):
    command = [sys.executable, *python_options, "-m", "keras_topiccells", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True)


def get_imported_modules(*arguments):
    process = run_subprocess(*arguments, python_options=["-X", "importtime"])
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def test_json_output_has_line_for_each_input_including_invalid(run_command, monkeypatch):
    set_stdin(monkeypatch, "café\n;\nyak\n")
    status, stdout, stderr = run_command("generate model.keras --input - --json --n-best 2")
    cafe, invalid, yak = map(json.loads, stdout.splitlines())
    assert status == 1 and "standard input, line 2" in stderr
    assert (cafe["input"], invalid["outputs"], len(yak["outputs"])) == ("café", [], 2)
    assert cafe["outputs"][0].keys() == {"text", "score", "missing"}
    assert "yak" in yak["outputs"][1]["text"]


def test_encoding_is_applied_and_empty_row_keeps_its_line(run_command):
    options = "utf16.csv --encoding utf-16 --mode greedy"
    status, stdout, _ = run_command(f"generate model.keras --input {options}")
    first, blank, last = stdout.splitlines()
    assert (status, "café" in first, blank, "sun" in last) == (0, True, "", True)
    assert run_command(f"evaluate model.keras {options}")[0] == 0


def test_evaluate_prints_scores(run_command):
    line = "evaluate model.keras data.csv --text-column line --json --mode greedy"
    status, stdout, _ = run_command(line)
    scores = json.loads(stdout)
    assert (status, scores["inputs"], scores["topic_coverage"]) == (0, 4, 1)
    assert scores.keys() >= {"bleu", "diversity", "perplexity"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate data.csv dog", "not a generator"),
        ("generate model.keras data.csv", "put --input before it"),
        ("generate ~nobody-here/a.keras dog", "No such file"),
        ("generate model.keras dog --input-column a", "needs --input FILE"),
        ("evaluate model.keras e2e --data-dir ~nobody-here", "nobody-here"),
        ("generate model.keras", "Give inputs"),
        ("generate model.keras dog --n-best 9 --beam-width 2", "--beam-width"),
    ],
)
def test_invalid_argument_prints_one_error(run_command, line, message):
    status, stdout, stderr = run_command(line)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert stderr.startswith("topiccells: error: ") and message in stderr


@pytest.mark.parametrize("line", ["demo", "train data.csv --out a.keras"])
def test_training_without_tensorflow_prints_one_error(run_command, monkeypatch, line):
    monkeypatch.setattr("keras_topiccells.backend.availability.find_spec", lambda name: None)
    status, stdout, stderr = run_command(line)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and "Python 3.14" in stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dog --plot a.txt", "ends in .png, .svg or .pdf"),
        ("dog --plot model.keras", "ends in .png, .svg or .pdf"),
        ("dog --plot no/a.png", "Cannot write 'no/a.png'"),
        ("dog --plot link.png", "would overwrite 'link.png'"),
        ("--input words.svg --plot ./words.svg", "would overwrite './words.svg'"),
        ("--input words.svg --plot a.png", "1 to 10 inputs, got 11"),
        ("dog --plot a.png", "pip install matplotlib"),
    ],
)
def test_invalid_plot_is_rejected_before_loading_model(run_command, monkeypatch, line, message):
    Path("model.keras").write_text("Loading this file would raise a different error.")
    Path("link.png").hardlink_to("model.keras")
    Path("words.svg").write_text("dog\n" * 11)
    if "matplotlib" in message:
        monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, stdout, stderr = run_command(f"generate model.keras {line}")
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and message in stderr


def test_plot_contains_all_inputs(run_command, monkeypatch):
    set_stdin(monkeypatch, "dog, park\n;\nyak\n")
    line = "generate model.keras --input - --temperature 3 --n-best 2 --plot texts.SVG"
    status, stdout, _ = run_command(line)
    assert (status, stdout.count("\n")) == (1, 6)
    svg = Path("texts.SVG").read_text(encoding="utf-8")
    assert all(text in svg for text in ("dog, park", "line 2", "yak", "coverage"))


def test_failed_plot_keeps_existing_file(run_command):
    Path("texts.png").write_text("previous figure")
    status, _, stderr = run_command("generate model.keras ; --plot texts.png")
    assert status == 1 and "nothing to plot" in stderr
    assert Path("texts.png").read_text() == "previous figure"


def test_help_does_not_import_tensorflow():
    process = run_subprocess("train", "--help", python_options=["-X", "importtime"])
    assert "--out" in process.stdout and "tensorflow" not in process.stderr


def test_inference_commands_import_only_what_they_need(tmp_path):
    model, frameworks = tmp_path / "model.keras", {"tensorflow", "keras"}
    modules = get_imported_modules("generate", model, "dog")
    assert "numpy" in modules and modules.isdisjoint({*frameworks, "matplotlib", "sacrebleu"})
    modules = get_imported_modules("generate", model, "dog", "--plot", tmp_path / "a.png")
    assert "matplotlib" in modules and modules.isdisjoint(frameworks)
    (tmp_path / "test.csv").write_text("topics,text\ndog,A dog.\n")
    assert get_imported_modules("evaluate", model, tmp_path / "test.csv").isdisjoint(frameworks)


def test_subprocess_prints_only_generated_text(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    process = run_subprocess("generate", tmp_path / "model.keras", "春风", "--mode", "greedy")
    assert (process.stderr, process.stdout.count("\n")) == ("", 1)
    assert "春风" in process.stdout


def test_demo_topics_are_absent_from_training_corpus():
    training_rows = read_rows(DEMO_DIRECTORY / "topics.jsonl")
    unseen_rows = read_inputs(DEMO_DIRECTORY / "topics_unseen.txt")
    training_topics = {frozenset(parse_topics(row.input)) for row in training_rows}
    assert training_topics.isdisjoint(frozenset(parse_topics(row.input)) for row in unseen_rows)


def test_interrupted_inference_does_not_mention_saving(run_command, monkeypatch):
    def raise_interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr("keras_topiccells.models.load", raise_interrupt)
    assert run_command("generate model.keras dog") == (130, "", "topiccells: error: interrupted.\n")
