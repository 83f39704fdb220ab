"""The array namespace on NumPy. Names follow the Python array API standard where it has them."""

import math
from collections.abc import Callable, Mapping
from operator import attrgetter, methodcaller

import numpy as np
from numpy import (
    abs,
    arange,
    broadcast_to,
    cumsum,
    exp,
    eye,
    float32,
    float64,
    int32,
    int64,
    maximum,
    mean,
    minimum,
    ones_like,
    sign,
    stack,
    take_along_axis,
    tanh,
    where,
    zeros,
    zeros_like,
)  # fmt: skip
from numpy import concatenate as concat
from numpy import transpose as permute_dims
from numpy.typing import DTypeLike

from keras_topiccells.backend.constants import MIN_LOG_PROBABILITY, NEG_INF
from keras_topiccells.backend.types import Tree

# A search makes about 100 calls in each step, on arrays so small that NumPy's Python wrappers
# would take longer than the operations. These aliases call the compiled functions directly.
astype, reshape, searchsorted = np.asarray, np.ndarray.reshape, np.ndarray.searchsorted
shape = get_shape = attrgetter("shape")
size, copy, argmax = attrgetter("size"), methodcaller("copy"), np.ndarray.argmax
index_dtype = np.intp  # any other integer type is converted at each use as an index
_MAX_UNBLOCKED_SIZE = 4096  # the largest array that `segment_top_k` searches without blocks


def _create_reduction(function: np.ufunc) -> Callable[..., np.ndarray]:
    return lambda x, axis=None, keepdims=False: function.reduce(x, axis=axis, keepdims=keepdims)


sum, max, min, all = map(_create_reduction, (np.add, np.maximum, np.minimum, np.logical_and))
_reduce_any = _create_reduction(np.logical_or)


def any(x: np.ndarray, axis: int | None = None, keepdims: bool = False) -> np.ndarray | bool:
    if axis is None and not keepdims:
        return 1 in x.astype(bool, copy=False).tobytes()  # a fifth of the time of a reduction
    return _reduce_any(x, axis, keepdims)


def full(shape: list[int], fill_value: float, dtype: DTypeLike) -> np.ndarray:
    x = np.empty(shape, dtype)
    x.fill(fill_value)
    return x


def take(x: np.ndarray, indices: np.ndarray, axis: int = 0) -> np.ndarray:
    return x.take(indices, axis)


def split(x: np.ndarray, count: int, axis: int) -> list[np.ndarray]:
    """Split `x` into `count` equal parts."""
    size, leading = x.shape[axis] // count, (slice(None),) * (axis % x.ndim)
    return [x[(*leading, slice(index * size, (index + 1) * size))] for index in range(count)]


def linear(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """Return `x @ kernel + bias` on the last axis, as one matrix multiplication."""
    y = (x.reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], kernel.shape[1])
    if bias is not None:
        y += bias
    return y


def transpose_matrix(x: np.ndarray) -> np.ndarray:
    """Return a contiguous transpose, by which BLAS multiplies a few rows up to twice as fast."""
    return x.T.copy()


def rsqrt(x: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(x)


def relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


def sigmoid(x: np.ndarray) -> np.ndarray:
    y = np.exp(np.minimum(x, 80))  # the bound prevents an overflow in float32
    y /= y + 1
    return y


def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


def softmax(x: np.ndarray) -> np.ndarray:
    """Normalize the last axis."""
    y = np.exp(x - max(x, axis=-1, keepdims=True))
    y /= sum(y, axis=-1, keepdims=True)
    return y


def logsumexp(x: np.ndarray, axis: int, keepdims: bool = False) -> np.ndarray:
    top = x.max(axis=axis, keepdims=True)
    y = np.log(np.exp(x - top).sum(axis=axis, keepdims=True)) + top
    return y if keepdims else y.squeeze(axis)


def unstack(x: np.ndarray, *, axis: int) -> list[np.ndarray]:
    slices = np.moveaxis(x, axis, 0) if axis else x
    return [slices[index] for index in range(len(slices))]


def normalize_logits(logits: np.ndarray, message: str) -> np.ndarray:
    """Return float32 log-probabilities, or raise a ValueError if a row's maximum is not finite."""
    logits = np.asarray(logits, np.float32, order="C")
    top = max(logits, axis=1, keepdims=True)
    if not math.isfinite(sum(top)):
        raise ValueError(f"{message}.")
    y = logits - top
    y -= np.log(sum(np.exp(y), axis=1, keepdims=True))
    return y


def assert_condition(condition: np.ndarray, rule: str, value: np.ndarray) -> np.ndarray:
    """Return `value`, or raise a ValueError with `rule` unless all of `condition` is true."""
    if not all(condition):
        raise ValueError(f"{rule}, got {value!s}.")
    return value


# Indexing. A flat index refers to the flattened array.

take_flat = np.ndarray.take


def to_column(x: np.ndarray) -> np.ndarray:
    return x[..., None]


def flatnonzero(x: np.ndarray) -> np.ndarray:
    return x.ravel().nonzero()[0]


def take_elements(x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return x[rows, columns]


def take_per_row(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return x[np.arange(len(x)), columns]


def pad_columns(x: np.ndarray, width: int, fill_value: float) -> np.ndarray:
    """Pad the matrix `x` on the right to `width` columns."""
    return concat([x, full([len(x), width - x.shape[1]], fill_value, x.dtype)], axis=1)


# Scatter operations. Those that take `x` use flat indices, and may overwrite `x`.


def index_add(x: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add `values[i]` to the row `x[indices[i]]`, for each `i`. It may overwrite `x`."""
    np.add.at(x, indices, values)
    return x


def scatter_rows(indices: np.ndarray, rows: np.ndarray, row_count: int) -> np.ndarray:
    """Return `row_count` rows of zeros, except for `rows` at the unique `indices`."""
    x = np.zeros((row_count, *rows.shape[1:]), rows.dtype)
    x[indices] = rows
    return x


def scatter_set(x: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Replace elements. The values of a repeated index must be equal."""
    x.put(indices, values)
    return x


def scatter_add(x: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add to elements. The values of a repeated index must all be 0, or all be `NEG_INF`."""
    return scatter_set(x, indices, x.take(indices) + values)


def scatter_min(x: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Lower elements to `values`."""
    np.minimum.at(x.reshape(-1), indices.ravel(), values.ravel())
    return x


def mask_logits(x: np.ndarray, indices: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """Mask the elements at those `indices` for which `condition` is true."""
    x.put(indices[condition], NEG_INF)
    return x


def segment_max(values: np.ndarray, segment_ids: np.ndarray, segment_count: int) -> np.ndarray:
    """Return the maximum of each segment. That of an empty segment is at most `NEG_INF`."""
    x = full([segment_count], NEG_INF, values.dtype)
    np.maximum.at(x, segment_ids.ravel(), values.ravel())
    return x


# Selection. Of equal values, the one with the lower index comes first.


def top_k(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest values of each row in descending order, and their columns."""
    rows = np.arange(len(x))
    if x.shape[1] > 8 * k:
        _, _, columns = segment_top_k(x, np.zeros(len(x), x.dtype), rows, k, min_value=-np.inf)
        columns = columns.reshape(-1, k)
    else:
        columns = (-x).argsort(axis=1, kind="stable")[:, :k]
    return x[rows[:, None], columns], columns


def segment_top_k(
    x: np.ndarray,
    offsets: np.ndarray,
    segment_ids: np.ndarray,
    k: int,
    min_value: float = MIN_LOG_PROBABILITY,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the `k` largest `x[row, column] + offsets[row]` in each segment of at most `k` rows.

    `segment_ids`, `[rows]`, must be sorted. A large `x` is split into blocks of columns, and only
    the `k` blocks of a segment with the largest maxima are searched.

    Returns:
        The values, rows and columns as vectors, sorted by segment and then by descending value.
        Values below `min_value` may be omitted.
    """
    width, block_size = x.shape[1], math.isqrt(x.shape[1])
    if x.size <= _MAX_UNBLOCKED_SIZE or width <= 512:
        return _select_largest(x + offsets[:, None], segment_ids, k, min_value)
    maxima = np.maximum.reduceat(x, np.arange(0, width, block_size), axis=1) + offsets[:, None]
    _, rows, blocks = _select_largest(maxima, segment_ids, k, min_value)
    if not rows.size:
        return offsets[:0], rows, blocks
    columns = blocks[:, None] * block_size + np.arange(block_size)
    values = x.take(rows[:, None] * width + columns, mode="clip") + offsets[rows, None]
    values[columns >= width] = -np.inf
    values, indices, positions = _select_largest(values, segment_ids[rows], k, min_value)
    return values, rows[indices], np.minimum(columns[indices, positions], width - 1)


def _select_largest(
    x: np.ndarray, segment_ids: np.ndarray, k: int, min_value: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`segment_top_k` without offsets. It sorts only the values from the `k`-th largest up."""
    if segment_ids[0] == segment_ids[-1]:
        x_sorted = x.flatten()
        kth = x.size - k if x.size > k else 0
        x_sorted.partition(kth)
        indices = flatnonzero(x >= (x_sorted[kth] if x_sorted[kth] > min_value else min_value))
        indices = indices[(-x.take(indices)).argsort(kind="stable")[:k]]
    else:
        positions = _rank_in_segments(segment_ids)
        segments = np.cumsum(positions == 0) - 1
        grid = full([segments[-1] + 1, positions.max() + 1, x.shape[1]], -np.inf, x.dtype)
        grid[segments, positions] = x
        grid = grid.reshape(len(grid), -1)
        kth = grid.shape[1] - k if grid.shape[1] > k else 0
        grid.partition(kth)
        indices = flatnonzero(x >= np.maximum(grid[:, kth], min_value)[segments, None])
        segments = segments[indices // x.shape[1]]
        indices = indices[np.lexsort((-x.take(indices), segments))]
        indices = indices[_rank_in_segments(segments) < k]
    return x.take(indices), *divmod(indices, x.shape[1])


def _rank_in_segments(segment_ids: np.ndarray) -> np.ndarray:
    return np.arange(len(segment_ids)) - segment_ids.searchsorted(segment_ids)


def sample_from_weights(weights: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """Sample a column for each row, in proportion to `weights`. `seed` is two int64 values."""
    totals = weights.cumsum(axis=1, dtype=np.float64)
    thresholds = np.random.default_rng(seed).random((len(totals), 1)) * totals[:, -1:]
    return (totals > thresholds).argmax(axis=1)


def sample_from_logits(logits: np.ndarray, seed: np.ndarray) -> np.ndarray:
    return sample_from_weights(np.exp(logits - max(logits, axis=1, keepdims=True)), seed)


# Trees: nested tuples, NamedTuples, lists and dicts of arrays. None is an empty subtree.


def map_tree(function: Callable[..., object], tree: Tree) -> Tree:
    if isinstance(tree, tuple | list):
        children = [function(x) if type(x) is np.ndarray else map_tree(function, x) for x in tree]
        return getattr(tree, "_make", type(tree))(children)
    if isinstance(tree, Mapping):
        return {key: map_tree(function, child) for key, child in tree.items()}
    return None if tree is None else function(tree)


def flatten_tree(tree: Tree) -> list[np.ndarray]:
    leaves: list[np.ndarray] = []
    map_tree(leaves.append, tree)
    return leaves


def take_tree(tree: Tree, indices: np.ndarray) -> Tree:
    """Gather the rows `indices` of each array."""
    if not isinstance(tree, tuple):
        return map_tree(lambda x: np.asarray(x).take(indices, 0), tree)
    children = [
        x.take(indices, 0) if type(x) is np.ndarray else take_tree(x, indices) for x in tree
    ]
    return tuple.__new__(type(tree), children)


# Control flow.


def while_loop(condition: Callable[..., bool], body: Callable[..., tuple], *values: Tree) -> tuple:
    """Replace `values` by `body(*values)` while `condition(*values)`. Their shapes may change."""
    while condition(*values):
        values = body(*values)
    return values


def update_if(condition: bool, update: Callable[[Tree], Tree], value: Tree) -> Tree:
    return update(value) if condition else value


create_list = list  # of float32 arrays, as a loop variable


def append_to_list(arrays: list[np.ndarray], x: np.ndarray) -> list[np.ndarray]:
    arrays.append(x)
    return arrays


def concat_list(arrays: list[np.ndarray], last: np.ndarray) -> np.ndarray:
    """Concatenate `arrays` and `last` along the first axis."""
    return concat([*arrays, last])


def requires_static_shapes() -> bool:
    """Whether loop variables must keep their shapes."""
    return False


def supports_chunks() -> bool:
    """Whether a search can run inside a loop over chunks."""
    return True


def check_dynamic_shapes(feature: str) -> None:
    """Raise a ValueError that names `feature` if `requires_static_shapes`."""
