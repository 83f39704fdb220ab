"""The rows of a pandas, Polars or Arrow data frame, as records."""

from typing import Any

import numpy as np

from keras_topiccells.text.rows import make_record


def read_data_frame(source: Any) -> list[dict[Any, Any]]:
    """Return a record for each row. A named pandas index counts as a column."""
    import narwhals.stable.v2 as nw  # imported on demand, to keep start-up fast

    names = None
    if nw.dependencies.is_pandas_dataframe(source):
        levels = [name for name in source.index.names if name not in (None, *source.columns)]
        source = source.reset_index(levels) if levels else source
        # narwhals requires unique column names.
        names, source = list(source.columns), source.set_axis(range(source.shape[1]), axis=1)
    frame = nw.from_native(source)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    columns = []
    for series in frame.iter_columns():
        values, dtype = series.to_list(), series.dtype
        is_float32 = getattr(dtype, "inner", dtype) == nw.Float32
        columns.append(list(map(_restore_float32, values)) if is_float32 else values)
    names = names or frame.columns
    return [make_record(list(zip(names, row))) for row in zip(*columns)]


def _restore_float32(value: Any) -> Any:
    """Undo the widening to float64, which turns 4.3 into 4.300000190734863."""
    if isinstance(value, list):
        return list(map(_restore_float32, value))
    return np.float32(value) if isinstance(value, float) else value
