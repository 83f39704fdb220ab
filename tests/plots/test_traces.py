import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_topiccells as ktc
from tests.plots.inspection import (
    get_bar_values,
    get_heatmap_values,
    get_row_labels,
    get_texts,
    get_token_labels,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as for a collapsed layout

ACTION = np.array([[1, 0, 0.9], [0.2, 0, 0.8], [0.1, 0, 0.3]])


def test_selected_row_omits_padding_and_unused_slots():
    traces = {"action": np.stack([ACTION / 2, ACTION]), "gate": np.ones([2, 3, 3])}
    [axes] = ktc.plot_traces(traces, ["Aromi", "serves"], ["name", "area", "food"], row=1).axes
    assert get_token_labels(axes) == ["Aromi", "serves"]
    assert get_row_labels(axes) == ["name", "food"]
    assert_allclose(get_bar_values(axes), [[1, 0.9], [0.2, 0.8]])


def test_constant_coverage_is_omitted_unless_requested():
    traces = {"attention": [[0.3, 0.7]], "coverage": [[1, 1]]}
    assert "coverage" not in str(get_texts(ktc.plot_traces(traces)))
    assert "coverage" in str(get_texts(ktc.plot_traces(traces, names=["coverage"])))


def test_custom_trace_keeps_its_value_range():
    [axes] = ktc.plot_traces({"drift": [[-3, 0], [2, np.nan]]}).axes
    assert axes.collections[0].get_clim() == (-3, 3)
    assert axes.get_xlabel() == "drift (-3 to 3)"


def test_long_text_wraps_without_overlap_or_clipping():
    tokens = [f"w{'o' * (step % 17)}{step}" for step in range(72)]
    action = np.random.default_rng(0).random([72, 3])
    figure = ktc.plot_traces({"action": action}, tokens, ["a " * 99, "b", "c"], title="long " * 200)
    figure.draw_without_rendering()
    assert len(figure.axes) == 3 and sum(map(get_token_labels, figure.axes), []) == tokens
    assert_allclose(np.concatenate(list(map(get_bar_values, figure.axes))), action)
    boxes = [artist.get_tightbbox() for artist in [*figure.subfigs[0].texts, *figure.axes]]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert figure.get_figwidth() < 12
    # Row labels, and tokens at 45 degrees, are at least one font size apart.
    font_pixels = figure.axes[0].get_xticklabels()[0].get_fontsize() * figure.dpi / 72
    for axes in figure.axes:
        assert min(axes.bbox.height / 3, axes.bbox.width / 24 * 0.5**0.5) > font_pixels


def test_very_long_text_gets_numbered_steps():
    figure = ktc.plot_traces({"attention": np.full([2000, 20], 0.05)}, ["word"] * 2000)
    assert figure.axes[0].get_title().startswith("step") and "word" not in get_texts(figure)
    assert get_heatmap_values(figure.axes[0]).shape == (2000, 20) and figure.get_figheight() < 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": "a b c"}, "Split it first"),
        ({"tokens": list("abcd")}, "each of 3 steps, got 4"),
        ({"tokens": []}, "no steps"),
        ({"labels": ["name", "food"]}, "`labels` has 2 names, but 'action' has 3 columns"),
        ({"labels": {"acton": list("abc")}}, "`labels` must be one of 'action'"),
        ({"names": ["attention"]}, "`names` must be one of 'action'"),
        ({"names": []}, "`names` is empty"),
        ({"row": 1}, "`row` must be .* from 0 to 0"),
        ({"traces": ACTION}, "must be the dict"),
        ({"traces": {"a": [1, 2]}}, r"must have shape \[time, width\]"),
        ({"traces": {"a": ACTION, "b": ACTION[:2]}}, "same number of steps"),
        ({"traces": {"h": np.ones([2, 201])}}, "a figure takes at most 200"),
    ],
)
def test_invalid_argument_error_names_parameter(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ktc.plot_traces(**{"traces": {"action": ACTION}, **arguments})
