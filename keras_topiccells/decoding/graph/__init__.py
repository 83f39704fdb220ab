"""Runs the search in a TensorFlow graph. Only this subpackage of `decoding` imports TensorFlow.

`runner` traces the search, with the help of `tracing`, and caches the graphs. Its model comes from
`step_adapter` for a step function, or from `cell_adapter` for a Keras cell, which uses `matmul` and
`memory`. `exporting` writes a graph to a file, where `choices` replaces constraint planning.
"""

from keras_topiccells.decoding.graph.cell_adapter import CellAdapter
from keras_topiccells.decoding.graph.exporting import export_decoder
from keras_topiccells.decoding.graph.runner import GraphRunner
from keras_topiccells.decoding.graph.step_adapter import StepAdapter

__all__ = ["CellAdapter", "GraphRunner", "StepAdapter", "export_decoder"]
