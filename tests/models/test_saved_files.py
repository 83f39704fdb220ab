"""The files of `samples` give the results that 0.3.0 recorded."""

import json
from zipfile import ZipFile

import numpy as np
import pytest

import keras_topiccells as ktc
from tests.models.samples import SAMPLE_NAMES, get_sample_path, read_recorded_results


@pytest.fixture(scope="module", params=SAMPLE_NAMES)
def sample(request):
    """A loaded generator and its recorded results."""
    return ktc.load(get_sample_path(request.param)), read_recorded_results(request.param)


def generate_outputs(generator, inputs, options):
    return [
        [
            {
                "text": output.text,
                "score": float(output.score),
                "missing": list(output.missing),
                "labels": list(output.labels) if output.trace else [],
                "trace": {name: values.tolist() for name, values in output.trace.items()},
            }
            for output in result.outputs
        ]
        for result in generator.generate(inputs, **options)
    ]


def test_saved_generator_keeps_outputs(sample):
    generator, recorded = sample
    for case in recorded["cases"]:
        results = generate_outputs(generator, case["inputs"], case["options"])
        for outputs, expected_outputs in zip(results, case["outputs"], strict=True):
            for output, expected in zip(outputs, expected_outputs, strict=True):
                for key in ("text", "missing", "labels"):
                    assert output[key] == expected[key], case["options"]
                assert output["score"] == pytest.approx(expected["score"], abs=1e-3)
                for name, values in expected["trace"].items():
                    np.testing.assert_allclose(output["trace"][name], values, atol=1e-4)


def test_saved_generator_keeps_perplexity(sample):
    generator, recorded = sample
    perplexity = generator.evaluate(recorded["rows"])["perplexity"]
    assert perplexity == pytest.approx(recorded["perplexity"], rel=1e-4)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_saving_again_writes_same_members(name, tmp_path):
    ktc.load(get_sample_path(name)).save(tmp_path / "copy.keras")
    with ZipFile(get_sample_path(name)) as old, ZipFile(tmp_path / "copy.keras") as new:
        assert sorted(new.namelist()) == sorted(old.namelist())
        for member in old.namelist():
            parse = json.loads if member.endswith(".json") else bytes
            assert parse(new.read(member)) == parse(old.read(member)), member


def test_act_file_without_optional_keys_keeps_output():
    """Keras 2 saved it, without the keys `switches` and `constant`."""
    generator = ktc.load(get_sample_path("acts"))
    (result,) = generator.generate(
        "inform(name=Zoë; food=Irish; price=low; kids=no)", mode="greedy"
    )
    assert result.text == "Zoë is a cheap Irish restaurant. It is not suitable for children."
    assert result.outputs[0].score == pytest.approx(-5.41247, abs=1e-3)


def test_topic_file_from_keras_2_keeps_outputs():
    generator = ktc.load(get_sample_path("topics"))
    results = generator.generate(["Zoë, paint, ice cream", "dog, want, 春风"], mode="greedy")
    assert [(result.text, result.outputs[0].score) for result in results] == [
        ("The Zoë paints a very old ice cream.", pytest.approx(-0.02717, abs=1e-4)),
        ("The dog wants a very old 春风.", pytest.approx(-0.14358, abs=1e-4)),
    ]
