"""Reading texts and plotted values back from a figure."""

import numpy as np
from matplotlib.text import Text


def get_texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def get_token_labels(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def get_row_labels(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def get_bar_values(axes):
    """Return the `[steps, rows]` values of a panel that is drawn as bars."""
    rows = [patch.get_data() for patch in axes.patches]
    return np.transpose([(row.baseline - row.values) / 0.88 for row in rows])


def get_heatmap_values(axes):
    """Return the `[steps, rows]` values of a panel that is drawn as a heatmap."""
    mesh = axes.collections[0]
    return np.asarray(mesh.get_array()).reshape(len(mesh.get_coordinates()) - 1, -1).T


def get_curves(axes):
    return [line.get_xydata().tolist() for line in axes.lines]


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]
