"""Greedy decoding, sampling and beam search over a step function, on NumPy or TensorFlow.

The search is written once, against an array namespace `xp`: `search` steps the model and applies
the logits `processors` and the `constraints`, the strategies in `beam` and `sampling` select the
tokens, and `scoring` does teacher forcing. `decoder` is the public interface. It validates with
`arguments` and `control_arguments`, and runs the search on NumPy (`step_runner`) or in a `graph`.

A caller that has validated its own arguments can run the search directly:

>>> import numpy as np
>>> from keras_topiccells.backend import numpy_namespace as xp
>>> from keras_topiccells.decoding.beam import BeamSearch  # `sampling` has Greedy and Sampling
>>> from keras_topiccells.decoding.scoring import score_sequences
>>> from keras_topiccells.decoding.search import StepModel, create_controls, decode
>>> def step(token_ids, state):  # the dict of `[rows, width]` traces is optional
...     return state["logits"], state, {"previous": token_ids[:, None]}
>>> model = StepModel(step, vocabulary_size=4, start_id=1, end_id=2)
>>> state = {"logits": np.array([[0, 0, 2, 1]], np.float32)}  # any nest of `[batch, ...]` arrays
>>> controls = create_controls(model, max_length=[5], banned=[0, 1], requirements=[[Item([3])]])
>>> result = decode(xp, model, state, BeamSearch(beam_width=3, n_best=2), controls)
>>> result.ids.tolist()
[[[3, 2, 2], [3, 3, 2]]]
>>> scored = score_sequences(xp, model, state, result.ids, result.lengths, trace=True)
>>> scored.traces["previous"].shape
(1, 2, 3, 1)

The search overwrites neither the logits nor the state that `step` returns. `create_controls` raises
a ValueError for requirements that cannot be satisfied, and `decode` for NaN or infinite logits.
"""

from keras_topiccells.decoding.constraints.automata import Item
from keras_topiccells.decoding.decoder import Decoder
from keras_topiccells.decoding.results import Decoded

__all__ = ["Decoded", "Decoder", "Item"]
