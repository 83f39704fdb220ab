import dataclasses
import json
import pickle
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_topiccells as ktc
from keras_topiccells.models.results import Generation, Generations, Output, Scores
from tests.plots.inspection import get_heatmap_values


def parse_table(result):
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def test_table_escapes_texts():
    outputs = [Output("<b>$5</b> & more", -1.234), Output("b", -2.0, ["<i>", "x"])]
    results = Generations(
        [Generation({"name": "<a>", "price": [5, 7]}, outputs), Generation(["a", "b"], error="<!")]
    )
    assert parse_table(results) == [
        ["input", "text", "score", "missing"],
        ["name=<a>; price=5, 7", "<b>$5</b> & more", "-1.23", ""],
        ["", "b", "-2.00", "<i>, x"],
        ["a, b", "error: <!", "", ""],
    ]
    assert parse_table(results[0]) == parse_table(results[:1]) == parse_table(results)[:3]
    assert "mathjax_ignore" in results._repr_html_()


def test_long_table_is_truncated_with_note():
    results = Generations([Generation("a", [Output("b", 0.0)])] * 1000)
    assert parse_table(results)[1:] == [["a", "b", "0.00"]] * 50
    assert "first 50 of 1,000" in results._repr_html_()


def test_scores_render_as_table_and_serialize_as_dict():
    scores = Scores({"inputs": 12000, "bleu": 12.345678})
    assert parse_table(scores)[1:] == [["inputs", "12000"], ["bleu", "12.3457"]]
    assert json.loads(json.dumps(scores)) == scores


@pytest.mark.parametrize(
    ("plot", "cause"),
    [
        (Generation("a", error="No such slot.").plot, "nothing to plot. No such slot."),
        (Generations([Generation("a")] * 11).plot, "1 to 10 inputs, got 11"),
        (lambda: Generation("a", [Output("b", 0.0)]).plot(1), "`rank` must be"),
    ],
)
def test_plot_error_names_cause(plot, cause):
    with pytest.raises(ValueError, match=cause):
        plot()


def test_samples_are_retraced_while_generator_is_unchanged(monkeypatch):
    generator = ktc.load(Path(__file__).parent / "saved" / "topics-1.keras")
    monkeypatch.setattr("secrets.randbits", lambda _: 3)  # the seed of unseeded sampling

    def draw_samples(**options):
        inputs = ["dog, park", ";", "dog, park"]
        return generator.generate(inputs, errors="keep", temperature=3.0, n_best=2, **options)

    results, traced, stale = draw_samples(), draw_samples(trace=True)[2].outputs[1], draw_samples()
    assert isinstance(results, list) and not results[2].outputs[1].trace
    assert results[0].outputs[1].text != traced.text
    figure = results[2].plot(rank=1)
    attention = np.concatenate([get_heatmap_values(axes) for axes in figure.axes[::2]])
    assert_allclose(attention, traced.trace["attention"], atol=1e-6)

    # The generator is not part of a result's data.
    copied = pickle.loads(pickle.dumps(results))
    assert copied == results and dataclasses.asdict(results[0]).keys() == {
        "input",
        "outputs",
        "error",
    }
    weights = {name: 1.1 * array for name, array in generator.network.weights.items()}
    generator.network = generator.network_class(generator.settings, weights)
    for result in (copied[0], stale[0]):
        with pytest.raises(ValueError, match="Generate it again"):
            result.plot()
