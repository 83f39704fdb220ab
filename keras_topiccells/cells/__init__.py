"""Keras cells: weights, configuration and validation around the equations in `functional`."""

from keras_topiccells.cells.base import FusableCell
from keras_topiccells.cells.sclstm import SCLSTMCell
from keras_topiccells.cells.simple import ElmanCell, IndRNNCell
from keras_topiccells.functional.recurrence import Product, Recurrence, Step

__all__ = ["ElmanCell", "FusableCell", "IndRNNCell", "Product", "Recurrence", "SCLSTMCell", "Step"]
