import numpy as np
from numpy.testing import assert_allclose

from keras_topiccells.models import Generation, Generations, Output
from tests.plots.inspection import get_bar_values, get_row_labels, get_token_labels


def test_action_plot_orders_slots_by_decay_and_shows_errors():
    labels = ["inform()", "kids=* #2", "kids=no #2", "{name}"]
    trace = {"action": np.array([[1, 0.7, 0.9, 0.5], [1, 0.6, 0.8, 0.1]])}
    truncated = Output("A is", 0.0, ["kids"], ["A", "is"], trace, labels)
    figure = Generations([Generation("act", [truncated]), Generation("?", error="Bad.")]).plot()
    headings = [[text.get_text() for text in subfigure.texts] for subfigure in figure.subfigs]
    assert headings == [["act", "missing: kids"], ["?", "Bad."]]
    [axes] = figure.axes
    assert get_token_labels(axes) == ["A", "is"]
    assert get_row_labels(axes) == ["name", "kids=no #2"]
    assert_allclose(get_bar_values(axes), [[0.5, 0.9], [0.1, 0.8]])
