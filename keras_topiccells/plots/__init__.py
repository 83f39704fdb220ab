"""Figures of traces, learning curves and IndRNN memory lengths.

matplotlib is imported when the first figure is created. Only `plot_memory` imports TensorFlow.
"""

from keras_topiccells.plots.history import plot_history
from keras_topiccells.plots.memory import plot_memory
from keras_topiccells.plots.traces import plot_traces

__all__ = ["plot_history", "plot_memory", "plot_traces"]
