"""Turns an Arrow table into rows of cell values."""

from collections.abc import Iterator

import pyarrow as pa

from cells import Instant


def arrow_rows(table: pa.Table) -> Iterator[tuple[object, ...]]:
    for batch in table.to_batches(max_chunksize=8192):
        yield from zip(*map(_values, batch.columns), strict=True)


def _values(column: pa.Array) -> list[object]:
    if not pa.types.is_timestamp(column.type):
        return list(column.to_pylist())
    micros = column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64())
    return [None if value is None else Instant(value) for value in micros.to_pylist()]
