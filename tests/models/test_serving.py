"""Using a saved generator in a server: no TensorFlow, copies, processes and threads."""

import copy
import json
import multiprocessing
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from wsgiref.simple_server import make_server

import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import keras_topiccells as ktc
from tests.models.samples import get_sample_path

INPUTS = {
    "acts": ["inform(name=Zoë; food=Irish; kids=no)", "inform(name=Bo; price=low)"],
    "topics": ["Zoë, paint, ice cream", "dog, want, 春风"],
}


@pytest.fixture(scope="module", params=INPUTS)
def generator(request):
    return ktc.load(get_sample_path(request.param))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copied_generator_gives_same_results(generator, clone):
    expected = generator.generate(INPUTS[generator.kind], n_best=2)
    assert clone(generator).generate(INPUTS[generator.kind], n_best=2) == expected


def test_threads_share_generator(generator):
    inputs = INPUTS[generator.kind] * 8
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        limits = threadpool_info()
        results = list(pool.map(ktc.load(get_sample_path(generator.kind)).generate, inputs))
        assert threadpool_info() == limits
    assert results == list(map(generator.generate, inputs))


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms do not support fork safely")
@pytest.mark.filterwarnings("ignore:.*fork")  # other tests have started TensorFlow's threads
def test_generator_works_after_fork(generator):
    expected, context = (
        generator.generate(INPUTS[generator.kind]),
        multiprocessing.get_context("fork"),
    )
    queue = context.Queue()
    process = context.Process(
        target=lambda: queue.put(generator.generate(INPUTS[generator.kind])), daemon=True
    )
    process.start()
    assert queue.get(timeout=120) == expected


@pytest.mark.filterwarnings("ignore:An input lacks")
@given(st.text(max_size=12) | st.from_regex(r"inform\(name=.{0,6}\)|\W{1,3}, dog", fullmatch=True))
def test_bad_input_never_ends_batch(generator, value):
    first, second = generator.generate([value, INPUTS[generator.kind][0]], errors="keep")
    assert bool(first.error) != bool(first.outputs)
    assert "Zoë" in second.text


@pytest.mark.parametrize("name", INPUTS)
def test_inference_imports_no_framework(name):
    program = f"""
import sys, keras_topiccells as ktc
generator = ktc.load(sys.argv[1])
(result,) = generator.generate({INPUTS[name][0]!a})
generator.evaluate([(result.input, result.text)])
assert "matplotlib" not in sys.modules
result.plot()
assert not {{"tensorflow", "keras"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, get_sample_path(name)], check=True)


@pytest.mark.skipif(find_spec("tensorflow") is not None, reason="TensorFlow is installed")
@pytest.mark.parametrize(
    "action",
    [
        lambda: ktc.SCLSTMCell,
        lambda: ktc.FusedRNN,
        lambda: ktc.Decoder(None, None, None),
        lambda: ktc.ActGenerator.train([("a()", "b")]),
        lambda: ktc.load(get_sample_path("topics")).fit([("a", "b")]),
    ],
)
def test_missing_tensorflow_error_names_python_version(action):
    with pytest.raises(ModuleNotFoundError, match=r"needs TensorFlow.*Python 3\.14"):
        action()


def test_documented_web_service_answers_requests(monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")
    monkeypatch.setenv("MODEL_PATH", str(get_sample_path("acts")))
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], service := {"__name__": "service"})

    def post_body(body):
        connection = HTTPConnection(*server.server_address, timeout=60)
        connection.request("POST", "/", body.encode())
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with make_server("127.0.0.1", 0, service["application"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        responses = [post_body(body) for body in (INPUTS["acts"][0], "inform(color=red)", "")]
        server.shutdown()
    assert [status for status, _ in responses] == [200, 400, 400]
    assert "Zoë" in responses[0][1]["outputs"][0]["text"]
    assert "no slot 'color'" in responses[1][1]["error"]
