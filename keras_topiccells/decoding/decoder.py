"""The public interface of decoding."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keras_topiccells import checks
from keras_topiccells.backend.availability import require_tensorflow
from keras_topiccells.backend.dispatch import disable_autograph, is_tensor
from keras_topiccells.backend.types import Array, Tree
from keras_topiccells.decoding import arguments
from keras_topiccells.decoding.arguments import MAX_SEQUENCES, convert_scalar
from keras_topiccells.decoding.beam import BeamSearch
from keras_topiccells.decoding.constraints.automata import Item
from keras_topiccells.decoding.control_arguments import convert_controls
from keras_topiccells.decoding.results import Decoded
from keras_topiccells.decoding.sampling import Greedy, Sampling
from keras_topiccells.decoding.scoring import score_sequences
from keras_topiccells.decoding.search import StepFunction, Strategy, decode
from keras_topiccells.decoding.step_runner import BoundModel, StepRunner

if TYPE_CHECKING:
    from keras.layers import Layer

_Integers = int | Iterable[int] | Array


class Decoder:
    """Generates token sequences from the states of any Keras cell, or of a step function.

    On TensorFlow, each mode is traced on its first call, and again for another set of controls or
    after an attribute of a layer has changed. New inputs, batch sizes, option values and weights
    need no retracing, so reuse the decoder. `export` writes a mode to a SavedModel or LiteRT file.

    Args:
        cell: any Keras cell, or a list of cells to stack.
        embedding: a layer or function from `[rows]` ids to `[rows, width]` vectors.
        output_layer: a layer or function from the cell's outputs to `[rows, vocabulary]` logits.
        start_id: the token that the cell reads first.
        end_id: the token that ends a sequence.

    Every mode takes a state, with one row for each input, and these controls. Lengths include the
    prefix and the end token.

    Controls:
        max_length, min_length: one number, or one for each input.
        banned: ids that must not be selected.
        no_repeat_ngram: no n-gram of this size may occur twice; 0 allows any.
        repetition_penalty: multiplies the log-probability of the tokens already in a sequence.
        prefix: the ids that every sequence starts with, or a list of them for each input.
        requirements: a list of `Item`s for each input. Its sequences end and satisfy them all.
        trace: also return `token_scores` and `traces`.

    >>> import tensorflow as tf
    >>> layers = tf.keras.layers
    >>> decoder = Decoder(layers.GRUCell(8), layers.Embedding(20, 4), layers.Dense(20))
    >>> result = decoder.beam([tf.zeros([3, 8])], max_length=6, min_length=6, n_best=2)
    >>> result.ids.shape
    TensorShape([3, 2, 6])
    """

    def __init__(
        self,
        cell: "Layer | list[Layer]",
        embedding: Callable[[Array], Array],
        output_layer: Callable[[Array], Array],
        start_id: int = 1,
        end_id: int = 2,
    ) -> None:
        require_tensorflow("Decoding a Keras cell")
        from keras_topiccells.decoding.graph import CellAdapter, GraphRunner

        adapter = CellAdapter(cell, embedding, output_layer, start_id, end_id)
        self._runner: GraphRunner | StepRunner = GraphRunner(adapter)

    @classmethod
    def from_step(cls, step: StepFunction, start_id: int = 1, end_id: int = 2) -> Self:
        """Create a decoder for `step(token_ids, state) -> (logits, state)`.

        `token_ids` is `[rows]`, `logits` is `[rows, vocabulary]`, and `state` is any nest of
        `[rows, ...]` arrays, whose other axes may grow. A third result may be a dict of
        `[rows, width]` traces. If the state of a call contains only NumPy arrays, the search runs
        on NumPy, without TensorFlow; otherwise it runs in a TensorFlow graph.

        >>> def step(token_ids, state):
        ...     return np.eye(4)[(token_ids + 2) % 3 + state[:, 0]], state
        >>> Decoder.from_step(step).greedy(np.zeros([1, 1], int)).ids.tolist()
        [[[0, 2]]]
        """
        decoder = cls.__new__(cls)
        decoder._runner = StepRunner(step, start_id, end_id)
        return decoder

    @disable_autograph
    def greedy(self, state: Tree, max_length: _Integers = 30, **controls: Any) -> Decoded:
        """Select the likeliest token at each step."""
        return _run_strategy(self._runner.bind_state(state), Greedy(), max_length, **controls)

    @disable_autograph
    def sample(
        self,
        state: Tree,
        max_length: _Integers = 30,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        n: int = 1,
        **controls: Any,
    ) -> Decoded:
        """Sample `n` sequences for each input.

        Args:
            temperature: divides the logits; below 1, likely tokens become more likely.
            top_k: sample only from this many likeliest tokens.
            top_p: and only from the fewest likeliest tokens whose probabilities sum to this value.
            seed: the same seed and arguments give the same sequences. None generates a new seed.
        """
        bound = self._runner.bind_state(state)
        seed_value = bound.create_seed() if seed is None else seed
        strategy = Sampling(
            seed=convert_scalar("seed", seed_value, np.int64, 0, 2**63 - 1),
            n=convert_scalar("n", n, np.int32, 1, MAX_SEQUENCES),
            temperature=convert_scalar("temperature", temperature, np.float32, 1e-6, 1e6),
            top_k=None if top_k is None else convert_scalar("top_k", top_k, np.int32, 1, 2**31 - 1),
            top_p=None if top_p is None else arguments.convert_top_p(top_p),
        )
        return _run_strategy(bound, strategy, max_length, **controls)

    @disable_autograph
    def beam(
        self,
        state: Tree,
        max_length: _Integers = 30,
        beam_width: int = 5,
        n_best: int = 1,
        length_penalty: float = 0.0,
        **controls: Any,
    ) -> Decoded:
        """Search with `beam_width` hypotheses, and return the `n_best` sequences of each input.

        Finished sequences rank first, by `score / length ** length_penalty`, where the score
        includes any repetition penalty. A `beam_width` of 1 is greedy decoding.
        """
        width = convert_scalar("beam_width", beam_width, np.int32, 1, MAX_SEQUENCES)
        count = convert_scalar("n_best", n_best, np.int32, 1, MAX_SEQUENCES)
        exponent = convert_scalar("length_penalty", length_penalty, np.float32, 0.0, 8.0)
        width = arguments.check_not_above("`n_best`", count, "beam_width", width)
        is_greedy = not is_tensor(width) and width == 1
        strategy: Strategy = Greedy() if is_greedy else BeamSearch(width, count, exponent)
        return _run_strategy(self._runner.bind_state(state), strategy, max_length, **controls)

    @disable_autograph
    def score(
        self, state: Tree, ids: Array, lengths: _Integers | None = None, trace: bool = False
    ) -> Decoded:
        """Score given sequences, to rerank or inspect them.

        Args:
            ids: `[batch, n, time]` or, for `n = 1`, `[batch, time]`; without the start token.
            lengths: `[batch, n]` or `[batch]`. By default, a sequence ends at its first end token.
        """
        model, reference, run, _ = self._runner.bind_state(state)
        sequences = arguments.convert_sequences(ids, lengths, model.vocabulary_size, reference)
        return run(score_sequences, *sequences, trace=bool(trace))

    def export(
        self,
        path: str | os.PathLike[str],
        mode: str = "greedy",
        *,
        initial_state: Callable[..., Tree] | None = None,
        input_signature: Tree = None,
        choices: Iterable[Item | Iterable[Item]] | None = None,
        **options: Any,
    ) -> None:
        """Write one mode, with its search and the weights, to run without this package.

        The exported function, `serve`, takes a batch of any size and returns the fields of
        `Decoded` in a dict.

        Args:
            path: the directory of a SavedModel, or a file that ends in ".tflite" for LiteRT.
            mode: "greedy", "sample", "beam", or "step" for one step of the model. LiteRT supports
                "greedy" and "step".
            initial_state: a function from the inputs to the state, such as `cell.initial_state`.
                Without one, the inputs are the state's tensors.
            input_signature: a `tf.TensorSpec` for each input.
            choices: `Item`s, or lists of them. `serve` then takes `requirements`: the indices of
                the choices that each input must satisfy, `[batch, k]`, padded with -1.
            **options: the mode's options and controls. One that is a `tf.TensorSpec` becomes an
                input of `serve`.
        """
        require_tensorflow("`Decoder.export`")
        from keras_topiccells.decoding.graph import export_decoder

        checks.check_choice("mode", mode, ("greedy", "sample", "beam", "step"))
        runner = self._runner.graph_runner if isinstance(self._runner, StepRunner) else self._runner
        search = None if mode == "step" else getattr(self, mode)
        export_decoder(path, runner, search, initial_state, input_signature, choices, options)


def _run_strategy(
    bound: BoundModel, strategy: Strategy, max_length: object, trace: bool = False, **options: Any
) -> Decoded:
    controls = convert_controls(bound.model, bound.reference, max_length, **options)
    result = bound.run(decode, strategy, controls)
    if not trace:
        return result
    scored = bound.run(score_sequences, result.ids, result.lengths, trace=True)
    return result._replace(token_scores=scored.token_scores, traces=scored.traces)
