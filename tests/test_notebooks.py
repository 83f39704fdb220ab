"""The notebooks, each run offline in a kernel of its own. Their own assertions are tests too."""

import gc
import importlib.util
import subprocess
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import nbformat
import pytest
from nbclient import NotebookClient
from packaging.requirements import Requirement

from keras_topiccells.backend.compat import KERAS_3

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = {int(path.name[0]): path for path in sorted(ROOT.glob("notebooks/[0-9]_*.ipynb"))}

SETUP_CODE = (
    f"import gc; gc.set_threshold{gc.get_threshold()}"  # as in conftest, for faster tracing
)

# Run after a notebook's last cell: even quick training must carry over to the second wrapper.
FINAL_ASSERTIONS = {
    5: """
assert len(counts) > 6 and counts.count(1) >= 0.7 * len(counts), counts
remaining = [
    trace[len(sentence), FEATURES.index(feature)]
    for features, sentence, trace in zip(unseen, sentences, result.traces["action"][:, 0].numpy())
    for feature in features
    if feature in sentence
]
assert np.mean(remaining) < 0.2, remaining
""",
    6: "assert len(unseen) > 3 and min(exact_fractions.values()) >= 0.6, exact_fractions",
}

requires_keras_3 = pytest.mark.skipif(
    not KERAS_3, reason="notebooks 1 to 5 are run under Keras 3 only"
)
requires_tfa = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_addons"), reason="notebook 6 needs tensorflow-addons"
)


def read_notebook(number):
    return nbformat.read(NOTEBOOKS[number], as_version=4)


def find_tagged_cell(notebook, tag):
    [cell] = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]
    return cell


def get_data_setting(request):
    """Return the line that selects the public data, or the demo corpora if it is absent."""
    try:
        return f"DATA_FOLDER = {str(request.getfixturevalue('shared_data'))!r}"
    except pytest.skip.Exception:
        return "USE_DEMO = True"


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(number, marks=requires_tfa if number == 6 else requires_keras_3)
        for number in NOTEBOOKS
    ],
)
def test_notebook_runs_in_quick_mode_and_displays_figure(number, request, tmp_path, monkeypatch):
    notebook = read_notebook(number)
    find_tagged_cell(
        notebook, "parameters"
    ).source += f"\nQUICK = True\n{get_data_setting(request)}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP_CODE))
    notebook.cells.append(nbformat.v4.new_code_cell(FINAL_ASSERTIONS.get(number, "")))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    client = NotebookClient(notebook, timeout=900, startup_timeout=300, shutdown_kernel="immediate")
    client.execute(cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_notebooks_are_listed_without_outputs_and_share_install_cell():
    assert list(NOTEBOOKS) == [1, 2, 3, 4, 5, 6]
    index = (ROOT / "notebooks" / "README.md").read_text(encoding="utf-8")
    install_cells = set()
    for number, path in NOTEBOOKS.items():
        notebook = read_notebook(number)
        nbformat.validate(notebook)
        assert f"({path.name})" in index
        assert not any(cell.get("outputs") for cell in notebook.cells)
        install_cells.add(
            find_tagged_cell(notebook, "install").source.replace("[plot,tfa]", "[plot]")
        )
    assert len(install_cells) == 1


@pytest.fixture
def run_install(monkeypatch):
    """Run the install cell's function with a fake pip, and return the requirement passed to it."""
    requirements = []

    def run_fake_pip(command, **options):
        requirements.append(Requirement(command[-1]))
        return subprocess.CompletedProcess(command, int("broken" in command[-1]), "", "pip's error")

    monkeypatch.setattr(subprocess, "run", run_fake_pip)
    namespace = {}
    exec(find_tagged_cell(read_notebook(1), "install").source, namespace)
    assert not requirements  # the package is installed, and SOURCE is empty
    return lambda source: namespace["install_package"](source) or requirements.pop()


def test_install_accepts_path_with_spaces(run_install, tmp_path, monkeypatch):
    directory = tmp_path / "My Drive #2"
    directory.mkdir()
    monkeypatch.chdir(tmp_path)
    requirement = run_install(directory.name)
    assert requirement.extras == {"plot"}
    assert directory.samefile(url2pathname(urlsplit(requirement.url).path))


@pytest.mark.parametrize(
    ("source", "url"),
    [
        ("https://example.org/a.git", "git+https://example.org/a.git"),
        ("git+file:///my code/a@main", "git+file:///my%20code/a@main"),
        ("https://example.org/a-1-py3-none-any.whl", "https://example.org/a-1-py3-none-any.whl"),
    ],
)
def test_install_accepts_urls(run_install, source, url):
    assert run_install(source).url == url


def test_install_error_names_cause(run_install, monkeypatch):
    with pytest.raises(FileNotFoundError, match="absent.whl"):
        run_install("absent.whl")
    with pytest.raises(RuntimeError, match="pip's error"):
        run_install("https://example.org/broken.git")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        run_install("")
