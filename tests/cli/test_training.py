"""The `train` command, which needs TensorFlow."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_quiet_training_prints_nothing_and_saves_usable_model(run_command, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    line = "train data.csv --out model.keras --input-column words --text-column line --model TAV"
    options = "--epochs 2 --units 8 --quiet"
    command = [sys.executable, "-m", "keras_topiccells", *line.split(), *options.split()]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
    status, stdout, _ = run_command("generate model.keras café")
    assert status == 0 and "café" in stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.csv --out a.keras", "absent.csv: No such file"),
        ("data.csv --out a.keras", "--text-column"),
        ("utf16.csv --out a.keras", "--encoding"),
        ("utf16.csv --out a.keras --encoding utf-16 --units 0", "--units must be"),
        ("data.csv --text-column line --out no/a.keras", "Cannot write 'no/a.keras'"),
        ("data.csv --text-column line --out data.csv", "ends in .keras"),
        ("data.csv --text-column line --out a.keras --epochs 0", "--epochs must be"),
        ("data.csv --text-column line --out a.keras --backward", "no option --backward"),
        ("data.csv --out a.keras --resume model.keras --units 4", "--units is for a new"),
        ("data.csv --text-column line --out a.keras --backup-every 5", "needs --backup,"),
    ],
)
def test_invalid_argument_prints_one_error(run_command, line, message):
    status, stdout, stderr = run_command(f"train {line}")
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert stderr.startswith("topiccells: error: ") and message in stderr


def test_invalid_tf_config_prints_one_error(run_command, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{worker")
    status, _, stderr = run_command("train data.csv --text-column line --out a.keras")
    assert (status, stderr.count("\n")) == (1, 1) and "TF_CONFIG, {worker" in stderr
