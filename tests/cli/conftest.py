import pytest

from keras_topiccells.cli import main


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    """Run a command line in a directory with data.csv; return its status, stdout and stderr."""
    rows = [f"{a} {b};The {a} likes the {b}." for a in ("dog", "cat") for b in ("café", "sun")]
    (tmp_path / "data.csv").write_text("\n".join(["Words;Line;Note", *rows * 10]), encoding="utf-8")
    rows = ["topics,text", "café,A café.", ",", "sun,A sun.", ""]
    (tmp_path / "utf16.csv").write_text("\n".join(rows), encoding="utf-16")
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), *capsys.readouterr())
