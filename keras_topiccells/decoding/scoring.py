"""Teacher forcing: the log-probabilities and traces of given sequences."""

import math
from itertools import accumulate

from keras_topiccells.backend.types import Array, Namespace, Tree
from keras_topiccells.decoding.results import Decoded
from keras_topiccells.decoding.search import NOT_FINITE, StepModel, group_by_input


def score_sequences(
    xp: Namespace,
    model: StepModel,
    state: Tree,
    ids: Array,
    lengths: Array | None = None,
    trace: bool = False,
) -> Decoded:
    """Score `ids`, `[batch, n, time]`, one chunk at a time.

    Without `lengths`, `[batch, n]`, a sequence ends with its first end token.
    """
    xp.check_dynamic_shapes("`score`, or `trace=True`,")
    batch_size, n, time = xp.get_shape(ids)
    ids = xp.reshape(ids, [batch_size * n, time])
    if lengths is None:
        is_end = xp.astype(ids == model.end_id, xp.int32)
        lengths = xp.sum(xp.astype(xp.cumsum(is_end, 1) == is_end, xp.int32), axis=1)
    # After a reshape, the graph optimizer would remove a caller's assertion on this shape.
    lengths = xp.astype(xp.take_flat(lengths, xp.arange(batch_size * n)), xp.int32)
    gather_state = model.gather_state or xp.take_tree
    trace_widths: dict[str, int] = {}  # known after the first step

    def score_chunk(jobs: Array) -> Array:
        """Return each token's log-probability, followed by its traces, `[jobs, time, width]`."""
        size, (chunk_ids, chunk_lengths) = xp.size(jobs), xp.take_tree((ids, lengths), jobs)

        def feed_tokens(
            index: Array, rows: Array, tokens: Array, state: Tree, steps: Tree
        ) -> tuple:
            logits, state, *rest = model.step(tokens, state)
            traces = rest[0] if trace and rest else {}
            trace_widths.update({name: values.shape[1] for name, values in traces.items()})
            tokens = xp.take(chunk_ids[:, index], rows)
            scores = xp.take_per_row(xp.normalize_logits(logits, NOT_FINITE), tokens)
            columns = [xp.astype(x, xp.float32) for x in (xp.to_column(scores), *traces.values())]
            values = xp.scatter_rows(rows, xp.concat(columns, axis=1), size)
            live = xp.flatnonzero(index + 1 < xp.take(chunk_lengths, rows))
            state, steps = gather_state(state, live), xp.append_to_list(steps, values)
            return index + 1, *xp.take_tree((rows, tokens), live), state, steps

        tokens = xp.full([size], model.start_id, xp.int32)
        initial = (
            0,
            xp.arange(size),
            tokens,
            gather_state(state, jobs // n),
            xp.create_list(),
        )
        count, *_, steps = xp.while_loop(lambda _, x, *__: xp.size(x) > 0, feed_tokens, *initial)
        width = 1 + sum(trace_widths.values())
        padding = xp.zeros([(time - count) * size, width], xp.float32)
        values = xp.reshape(xp.concat_list(steps, padding), [time, size, width])
        return xp.permute_dims(values, [1, 0, 2])

    job_count, chunk_size = batch_size * n, model.compute_chunk_size(xp, state, 1)

    def append_chunk(start: Array, chunks: Tree) -> tuple:
        stop = xp.minimum(start + chunk_size, xp.size(jobs))
        return stop, xp.append_to_list(chunks, score_chunk(jobs[start:stop]))

    jobs = xp.flatnonzero(lengths > 0)
    _, chunks = xp.while_loop(lambda x, _: x < xp.size(jobs), append_chunk, 0, xp.create_list())
    empty = xp.zeros([0, time, 1 + sum(trace_widths.values())], xp.float32)
    values = xp.scatter_rows(jobs, xp.concat_list(chunks, empty), job_count)
    scores = xp.where(lengths > 0, xp.sum(values[:, :, 0], axis=1), -math.inf)
    positions, limits = xp.arange(1, time + 1), xp.to_column(lengths)
    is_finished = xp.any((positions == limits) & (ids == model.end_id), axis=1)
    ids = xp.astype(xp.where(positions <= limits, ids, model.end_id), xp.int32)
    result = Decoded(ids, lengths, scores, is_finished)
    if trace:
        starts = zip(trace_widths.items(), accumulate(trace_widths.values(), initial=1))
        traces = {name: values[:, :, start : start + width] for (name, width), start in starts}
        result = result._replace(token_scores=values[:, :, 0], traces=traces)
    return group_by_input(xp, result, batch_size, n)
