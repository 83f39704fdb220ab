from types import SimpleNamespace

import pytest

import keras_topiccells as ktc
from tests.plots.inspection import get_curves, get_legend_labels


def create_generator(epochs, best_epoch):
    return SimpleNamespace(history=SimpleNamespace(epochs=epochs, best_epoch=best_epoch))


def test_generator_history_marks_best_epoch():
    epochs = [{"loss": 3, "val_loss": 2}, {"loss": 1}, {"loss": 0.5, "val_loss": 4}]
    figure = ktc.plot_history(create_generator(epochs, best_epoch=1))
    [axes] = figure.axes
    assert get_curves(axes) == [[[1, 3], [2, 1], [3, 0.5]], [[1, 2], [3, 4]], [[1, 2]]]
    assert axes.get_title() == "loss"
    assert get_legend_labels(figure) == ["training", "validation", "best epoch"]


def test_ambiguous_validation_epochs_are_omitted():
    with pytest.warns(UserWarning, match="'val_loss' has 2 values for 10 epochs"):
        figure = ktc.plot_history({"loss": [1] * 10, "val_loss": [2, 3]})  # every 4th or 5th?
    assert len(figure.axes[0].lines) == 1


@pytest.mark.parametrize(
    ("history", "options", "message"),
    [
        (create_generator([], best_epoch=0), {}, "no epochs"),
        ([1, 2], {}, "must be a generator"),
        ({"loss": 1.0}, {}, "must be a generator"),
        ({"loss": [1]}, {"metrics": ["mae"]}, "`metrics` must be one of 'loss'"),
        ({"loss": [1]}, {"metrics": []}, "`metrics` is empty"),
    ],
)
def test_invalid_argument_error_names_parameter(history, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ktc.plot_history(history, **options)
