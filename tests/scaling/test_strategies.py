"""One device, two devices and two workers must train alike, killed or not."""

import json
import pickle
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import keras_topiccells as ktc
from keras_topiccells.backend.compat import KERAS_3
from tests.scaling.scenarios import FULL, GENERATORS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
WORKERS = ["worker0", "worker1"]
SHARED = ["mirrored", *WORKERS]
TRAINED = [(process, name) for process in SHARED for name in GENERATORS[process.rstrip("01")]]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("strategies")
    command = [sys.executable, "-m", "tests.scaling.launch", output_directory]
    # Each process that it starts ends itself if it hangs.
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return output_directory


@pytest.fixture(scope="module")
def read_result(output_directory):
    return lambda process, name: pickle.loads(
        (output_directory / process / f"{name}.pickle").read_bytes()
    )


def assert_results_close(actual, expected, tolerance):
    assert actual.get("status") == expected.get("status")
    np.testing.assert_allclose(actual["losses"], expected["losses"], tolerance, equal_nan=False)
    for a, b in zip(actual["weights"], expected["weights"], strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, equal_nan=False)


def test_only_killed_processes_fail(output_directory):
    codes = json.loads((output_directory / "codes.json").read_text())
    assert codes["single"] == codes["worker"][1:] == [-signal.SIGKILL]
    assert codes["single_resumed"] + codes["mirrored"] + codes["worker_resumed"] == [0] * 4


@pytest.mark.parametrize(
    ("process", "name"), [*product(SHARED, ["loop", "toy", "toy again"]), *TRAINED]
)
def test_training_matches_single_device(read_result, process, name):
    assert_results_close(read_result(process, name), read_result("single", name), 2e-5)


@pytest.mark.parametrize("process", SHARED if FULL and not KERAS_3 else ["mirrored"])
def test_keras_fit_matches_single_device(read_result, process):
    assert_results_close(read_result(process, "fit"), read_result("single", "fit"), 2e-5)


@pytest.mark.parametrize("process", SHARED)
def test_recurrent_bound_holds(read_result, process):
    u = read_result(process, "loop")["u"]
    assert u.max() == pytest.approx(1, abs=1e-6)
    assert u.min() < 0.9999


def test_workers_stop_early_with_identical_weights(read_result):
    first, second = (read_result(worker, "toy") for worker in WORKERS)
    assert len(first["losses"]) == first["status"][0] + 3 < 12
    assert_results_close(first, second, 0)


@pytest.mark.parametrize("process", SHARED)
def test_replicas_draw_different_dropout_masks(read_result, process):
    first, second = read_result(process, "masks")
    assert (first != second).mean(axis=(1, 2)) == pytest.approx([0.5] * 3, abs=0.2)


@pytest.mark.parametrize("process", SHARED)
def test_normalization_pools_replicas_of_unequal_length(read_result, process):
    # Up to step two the values are 1, 3, 3 and 5; then 9 joins them.
    third = (9 - 4.2) / np.std([1, 3, 3, 5, 9])
    expected = [0, third, 4.2, -1, 0, third]
    assert read_result(process, "lengths") == pytest.approx(expected, abs=1e-5)


def test_only_chief_prints_and_writes(read_result, output_directory):
    assert "epoch 2/2" in read_result("worker0", "printed")
    assert "epoch" not in read_result("worker1", "printed")
    assert {path.suffix for path in (output_directory / "worker1").iterdir()} == {".pickle"}


@pytest.mark.parametrize(("process", "name"), [each for each in TRAINED if each[0] != "worker1"])
def test_saved_model_opens_without_strategy(read_result, output_directory, process, name):
    weights = ktc.load(output_directory / process / f"{name}.keras").network.weights.values()
    for a, b in zip(weights, read_result(process, name)["weights"], strict=True):
        np.testing.assert_array_equal(a, b)


def test_mirrored_generator_generates_text(read_result):
    assert "Bo" in read_result("mirrored", "text")


@pytest.mark.parametrize(("name", "epochs"), [("stopped", 2), ("interrupted", 1)])
def test_stop_request_on_one_worker_stops_all(read_result, name, epochs):
    first, second = (read_result(worker, name) for worker in WORKERS)
    assert (len(first["losses"]), first["status"][1]) == (epochs, name == "interrupted")
    assert_results_close(first, second, 0)


@pytest.mark.parametrize("process", ["single", *WORKERS])
def test_resumed_run_equals_uninterrupted_run(read_result, output_directory, process):
    uninterrupted = read_result(process, "uninterrupted")
    assert_results_close(read_result(process, "resumed"), uninterrupted, 0)
    assert 5 * len(uninterrupted["losses"]) - read_result(process, "steps") == 12  # killed in 13
    assert not list((output_directory / process).glob("*.zip"))


@pytest.mark.parametrize(
    ("processes", "name", "message"),
    [
        (["mirrored"], "stateful", "`stateful=True` needs one replica"),
        (["mirrored"], "central", "cannot train under CentralStorageStrategy"),
        (["mirrored"], "in run", "inside `strategy.run`"),
        (WORKERS, "other data", "workers differ in the training data"),
        (WORKERS, "other epochs", "workers differ in `epochs`"),
        (WORKERS, "bad out", "Cannot write 'missing/model.keras'"),
        (WORKERS, "other run", "a run that differs in `seed`"),
    ],
)
def test_invalid_setup_is_refused_on_every_worker(read_result, processes, name, message):
    for process in processes:
        assert message in read_result(process, name)
