"""Attention over topics, without and with coverage (Feng et al. 2018, IJCAI, pp. 4078-4084)."""

from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from keras_topiccells import checks
from keras_topiccells.backend import tensorflow_namespace as xp
from keras_topiccells.backend.compat import Layer, register
from keras_topiccells.cells import adapters, base, conditions, configs, dropout
from keras_topiccells.functional import attention as equations
from keras_topiccells.functional.recurrence import Nest, Recurrence, Traces, get_inner_traces
from keras_topiccells.wrappers import parts, penalties, topic_state
from keras_topiccells.wrappers.shared_weights import TopicAttention


@register
class TopicAttentionWrapper(configs.NestedLayerConfig, base.FusableCell):
    """TAT: feeds any cell an attention-weighted sum of the topics `e_j` at each step.

    ::

        g_tj = v . tanh(h_{t-1} W + e_j U)
        a_t  = softmax_j(g_t)                  over the topics that are not padding
        h_t  = cell([w_t; sum_j a_tj e_j])

    `h` is the top layer's hidden vector. The state is the cell's, flattened, and then coverage
    (which stays 1 here), the flattened topics, their mask and the planned length. For a cell of an
    unknown type, one more entry precedes those: its last output, which is used as `h`.
    The traces are "attention" (`a_t`) and "coverage".

    Args:
        cell: any Keras cell, or a list of them.
        attention: a `TopicAttention` to share; by default, the wrapper creates one.
        topic_size: the width of a topic's vector.
        max_topics: the maximum number of topics per example.

    >>> cell = TopicAttentionWrapper(tf.keras.layers.GRUCell(4), topic_size=3, max_topics=5)
    >>> cell(tf.ones([1, 6]), cell.initial_state(tf.ones([1, 2, 3])))[0].shape
    TensorShape([1, 4])
    """

    condition_hint = "`cell.initial_state(topics)`"
    layer_arguments = ("cell", "attention")
    plain_arguments = ("topic_size", "max_topics")
    _has_coverage = False

    def __init__(
        self,
        cell: Layer | list[Layer],
        attention: TopicAttention | None = None,
        topic_size: int | None = None,
        max_topics: int = 5,
        **kwargs: Any,
    ) -> None:
        cell = adapters.convert_to_cell(cell)
        kwargs.setdefault("dtype", adapters.get_stack_cells(cell)[0].dtype_policy)
        super().__init__(**kwargs)
        self.cell = cell
        self.topic_size = checks.check_integer("topic_size", topic_size)
        self.max_topics = checks.check_integer("max_topics", max_topics)
        self._stores_output = adapters.get_top_size(cell) is None
        checks.check_optional_type("attention", attention, TopicAttention)
        self.attention = attention or TopicAttention(self.top_size, dtype=self.dtype_policy)

    @property
    def state_size(self) -> list[int]:
        coverage = self.max_topics * (1 if tf.as_dtype(self.compute_dtype).size > 2 else 2)
        output = [self.output_size] if self._stores_output else []
        inner = tf.nest.flatten(self.cell.state_size)
        return [*inner, *output, coverage, self.max_topics * self.topic_size, self.max_topics, 1]

    @property
    def output_size(self) -> int:
        return adapters.get_output_size(self.cell)

    @property
    def top_size(self) -> int:
        return adapters.get_top_size(self.cell) or self.output_size

    def build_weights(self, input_size: int) -> None:
        adapters.build_cell(self.cell, input_size + self.topic_size)
        self.attention.build_parts(self.top_size, self.topic_size, self._has_coverage)

    def initial_state(
        self, topics: Any, topic_mask: Any = None, length: Any = 20, inner_state: Nest = None
    ) -> list[tf.Tensor]:
        """Return the state for these topics.

        Args:
            topics: `[batch, k, topic_size]`, with `k` at most `max_topics`.
            topic_mask: `[batch, k]`, False at padding. By default, the mask of an Embedding.
            length: the planned number of steps, one for all or `[batch]`; it sets MTA's budget.
            inner_state: the wrapped cell's initial state, if not its default.
        """
        topics, topic_mask = topic_state.validate_topics(
            topics, topic_mask, self.topic_size, self.max_topics
        )
        hint, dtype = adapters.get_condition_hint(self.cell), self.compute_dtype
        if hint and inner_state is None:
            raise ValueError(
                f"The wrapped cell needs a condition too: pass {hint} as `inner_state`."
            )
        condition = topic_state.TopicState([self.max_topics, self.topic_size], dtype=dtype)(
            topics,
            topic_mask=topic_mask,
            length=topic_state.validate_length(length, topics.shape[0]),
        )
        output = (
            conditions.ZeroState([self.output_size], dtype=dtype)(topics)
            if self._stores_output
            else []
        )
        return [
            *conditions.create_inner_state(self.cell, inner_state, topics, dtype),
            *output,
            *condition,
        ]

    def _get_inner_state(self, state: list[tf.Tensor]) -> list[tf.Tensor]:
        return list(state[: -5 if self._stores_output else -4])

    def _get_topics(self, state: list[tf.Tensor]) -> tf.Tensor:
        return tf.reshape(state[-3], [-1, self.max_topics, self.topic_size])

    def read_state(self, state: Nest) -> dict[str, tf.Tensor]:
        """Return the wrapped cell's entries, "coverage", "topics", "topic_mask" and "length"."""
        top, top_state = adapters.split_state(self.cell, self._get_inner_state(state))[-1]
        return {
            **(
                top.read_state(top_state)
                if isinstance(top, base.FusableCell)
                else {"h": top_state[0]}
            ),
            "coverage": topic_state.decode_coverage(state[-4]),
            "topics": self._get_topics(state),
            "topic_mask": state[-2] > 0,
            "length": state[-1][:, 0],
        }

    def penalty(
        self, state: Nest, traces: Traces, mask: tf.Tensor | None = None
    ) -> tf.Tensor | None:
        """Return the wrapped cell's penalty, if it has one."""
        return adapters.sum_penalties(
            self.cell, self._get_inner_state(state), get_inner_traces(traces), mask
        )

    def recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        return self._create_recurrence(state, training, project_topics=True)

    def create_single_step_recurrence(self, state: list[tf.Tensor], training: bool) -> Recurrence:
        return self._create_recurrence(state, training, project_topics=False)

    def _create_recurrence(
        self, state: list[tf.Tensor], training: bool, project_topics: bool
    ) -> Recurrence:
        attention, dtype = self.attention, self.compute_dtype
        input_size = (self.input_size or 0) + self.topic_size
        inner = adapters.create_recurrence(
            self.cell, self._get_inner_state(state), input_size, training
        )
        if self._stores_output:
            inner = inner.extend_carry(state[-5], lambda previous, output, arguments: output)
            inner = replace(inner, top=lambda carry: carry[1])
        topics, mask = self._get_topics(state), state[-2]
        keys = parts.apply_part(attention.memory_layer, topics, training)
        if project_topics and inner.kernels:  # the topics bypass the caller's input dropout
            seed = None if inner.seed is None else inner.seed + 2
            topics = dropout.apply_input_dropout(replace(inner, seed=seed), topics)
        else:
            inner = dropout.defer_projection(inner)
        apply_query = partial(parts.apply_part, attention.query_layer, training=training)
        query_layer = None if parts.is_linear(attention.query_layer) else apply_query
        budget_inputs = self._read_budget_inputs(state) if self._has_coverage else []
        attended = equations.create_topic_attention(
            xp,
            inner,
            parts.read_linear_parts(attention, dtype, "query_layer", "v"),
            topics,
            mask,
            equations.compute_budget(xp, *budget_inputs) if budget_inputs else None,
            coverage=topic_state.decode_coverage(state[-4]),
            keys=keys,
            query_layer=query_layer,
        )

        def get_final_state(carry: Nest) -> list[tf.Tensor]:
            *inner_state, coverage = tf.nest.flatten(attended.state(carry))
            return [*inner_state, topic_state.encode_coverage(coverage, dtype), *state[-3:]]

        def apply_v(inputs: Nest, carry: Nest, context: Nest, weights: Nest) -> tf.Tensor:
            g = equations.compute_scores(xp, attended.top(carry), context, weights, query_layer)
            return tf.where(context["mask"], g, 0)

        recurrence = replace(attended, state=get_final_state)
        if not training:
            return recurrence
        if not parts.is_regularized_dense(attention.query_layer):
            base.check_no_activity_regularizer(attention.query_layer, "Use a Dense `query_layer`")
        step_outputs = [
            (attention.query_layer, lambda _, carry, *rest: apply_query(attended.top(carry))),
            (attention.v, apply_v),
        ]
        initial_outputs = [
            (attention.memory_layer, lambda: keys * mask[:, :, None]),
            (
                attention.u_f if budget_inputs else None,
                lambda: equations.compute_budget_logits(xp, *budget_inputs[:3]),
            ),
        ]
        return parts.add_activity_losses(recurrence, self, step_outputs, initial_outputs)

    def _read_budget_inputs(self, state: list[tf.Tensor]) -> list[Nest]:
        """Return `U_f`, the topics, their mask and the length, in at least 32 bits."""
        dtype = tf.float64 if self.compute_dtype == "float64" else tf.float32
        tensors = self._get_topics(state), *state[-2:]
        weights = parts.read_linear_parts(self.attention, dtype, "u_f")
        return [weights, *(tf.cast(tensor, dtype) for tensor in tensors)]


@register
class MTAWrapper(TopicAttentionWrapper):
    """MTA: topic attention with a coverage `C` that tracks each topic's remaining budget.

    ::

        phi_j = N * sigmoid([e_j; mean(e)] U_f)         N is the planned length
        g_tj  = C_{t-1,j} * v . tanh(h_{t-1} W + e_j U)
        C_t   = max(C_{t-1} - a_t / phi, 0)             C_0 = 1

    The paper computes `phi` from the concatenated topics, which fixes their number and order,
    and lets `C` become negative, which inverts the scores. The other equations and the arguments
    are as in `TopicAttentionWrapper`.

    >>> cell = MTAWrapper(tf.keras.layers.LSTMCell(4), topic_size=3)
    >>> _, state = cell(tf.ones([1, 6]), cell.initial_state(tf.zeros([1, 2, 3]), length=8))
    >>> cell.read_state(state)["coverage"].numpy().tolist()
    [[0.875, 0.875, 1.0, 1.0, 1.0]]
    """

    condition_hint = "`cell.initial_state(topics, length=...)`"
    _has_coverage = True

    def budget(self, state: Nest) -> tf.Tensor:
        """Return `phi`, each topic's total attention: `[batch, max_topics]`, 0 at padding."""
        return equations.compute_budget(xp, *self._read_budget_inputs(state))

    def penalty(self, state: Nest, traces: Traces, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Return the `attention_sum_cost`, plus the wrapped cell's penalty if it has one."""
        cost = penalties.attention_sum_cost(self.budget(state), traces["attention"], mask)
        inner = super().penalty(state, traces, mask)
        return cost if inner is None else cost + inner
