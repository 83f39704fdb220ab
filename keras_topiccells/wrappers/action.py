"""SC-LSTM's reading gate around one cell or a stack (Wen et al. 2015, arXiv:1508.01745)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import Layer, register
from keras_topiccells.cells import SCLSTMCell, adapters, conditions, configs, dropout
from keras_topiccells.functional.lstm import create_reading_gate, scale_hidden_vectors
from keras_topiccells.functional.recurrence import Nest, Recurrence, Traces, add_bias
from keras_topiccells.wrappers import parts, penalties
from keras_topiccells.wrappers.shared_weights import ReadingGate


@register
class ActionWrapper(configs.NestedLayerConfig, conditions.ActionConditionedCell):
    """Adds the reading gate, which reduces an SC-LSTM's action vector during a sequence.

    ::

        r_t = sigmoid(w_t W_wr + sum_l alpha_l h^l_{t-1} W_hr^l)
        d_t = r_t * d_{t-1}

    Every layer `l` then takes its step with the same `d_t`. The state is `[h, c, d]`, and
    `[h_1, c_1, h_2, c_2, ..., d]` for a stack. The traces are "gate" (`r_t`), "action" (`d_t`)
    and "spent" (`d_{t-1} - d_t`).

    Args:
        cell: an `SCLSTMCell`, or a list or `StackedRNNCells` of them.
        gate: a `ReadingGate` to share; by default, the wrapper creates one.
        alpha: the weight of the hidden vector in the gate; one number, or one for each layer.
        skip_connections: in a stack, feed the input to every layer and concatenate the outputs
            of all layers, as the paper's deep model does.

    >>> cell = ActionWrapper(SCLSTMCell(4, action_size=2))
    >>> _, state = cell(tf.zeros([1, 5]), cell.initial_state([[1, 0]]))
    >>> cell.read_state(state)["action"].numpy().tolist()
    [[0.5, 0.0]]
    """

    layer_arguments = ("cell", "gate")

    def __init__(
        self,
        cell: Layer | Sequence[Layer],
        gate: ReadingGate | None = None,
        alpha: float | Sequence[float] = 0.5,
        skip_connections: bool = True,
        **kwargs: Any,
    ) -> None:
        cells = list(cell) if isinstance(cell, list | tuple) else adapters.get_stack_cells(cell)
        if not cells or not all(isinstance(each, SCLSTMCell) for each in cells):
            raise TypeError(
                f"`cell` must be an SCLSTMCell, or a list or stack of them, got {cell!r}. "
                "Only that cell reads an action vector."
            )
        kwargs.setdefault("dtype", cells[0].dtype_policy)
        super().__init__(**kwargs)
        self.cell = adapters.convert_to_cell(cells)
        self.action_size = cells[0].action_size
        checks.check_optional_type("gate", gate, ReadingGate)
        self.gate = gate or ReadingGate(self.action_size, dtype=self.dtype_policy)
        sizes = [each.action_size for each in [*cells, self.gate]]
        if len(set(sizes)) > 1:
            raise ValueError(
                f"The cells and the gate must have the same `action_size`, got {sizes}, "
                "as they share one action vector."
            )
        alphas = list(alpha) if isinstance(alpha, Sequence) else [alpha] * len(cells)
        if len(alphas) != len(cells):
            raise ValueError(
                f"`alpha` must be one number or {len(cells)}, one for each layer, got {alpha!r}."
            )
        self.alpha = tuple(checks.check_number("alpha", each) for each in alphas)
        self.skip_connections = bool(skip_connections)

    @property
    def _layer_units(self) -> list[int]:
        return [cell.units for cell in adapters.get_stack_cells(self.cell)]

    @property
    def state_size(self) -> list[int]:
        return [size for units in self._layer_units for size in (units, units)] + [self.action_size]

    @property
    def output_size(self) -> int:
        return sum(self._layer_units) if self.skip_connections else self._layer_units[-1]

    @property
    def top_size(self) -> int:
        return self._layer_units[-1]

    def build_weights(self, input_size: int) -> None:
        skip_size = input_size if self.skip_connections else 0
        input_sizes = [input_size, *(skip_size + units for units in self._layer_units)]
        for cell, size in zip(adapters.get_stack_cells(self.cell), input_sizes):
            adapters.build_cell(cell, size)
        self.cell.built = True
        self.gate.build_parts(input_size, sum(self._layer_units))

    def penalty(self, state: Nest, traces: Traces, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Return the `semantic_cost` of the features that the gate can reduce."""
        held = self.gate.held
        return penalties.semantic_cost(state[-1][:, held:], traces["spent"][:, :, held:], mask)

    def recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        gate = self.gate
        bottom, *upper = (
            cell.recurrence([h, c, state[-1]], training)
            for cell, h, c in zip(adapters.get_stack_cells(self.cell), state[::2], state[1::2])
        )
        layers = [bottom, *map(dropout.defer_projection, upper)]
        weights = parts.read_linear_parts(gate, self.compute_dtype, *gate.layer_arguments)
        recurrence = create_reading_gate(xp, layers, weights, self.alpha, self.skip_connections)

        def apply_w_wr(projected: Nest, carry: Nest, context: Nest, weights: Nest) -> tf.Tensor:
            return add_bias(projected[0], weights[0], "w_wr/bias")

        def apply_w_hr(projected: Nest, carry: Nest, context: Nest, weights: Nest) -> tf.Tensor:
            return parts.apply_part(gate.w_hr, scale_hidden_vectors(xp, carry, self.alpha))

        outputs = [(gate.w_wr, apply_w_wr), (gate.w_hr, apply_w_hr)]
        return parts.add_activity_losses(recurrence, self, outputs) if training else recurrence

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "alpha": list(self.alpha),
            "skip_connections": self.skip_connections,
        }
