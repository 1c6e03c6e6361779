"""Lists the files under a folder that hold a text, looking inside compressed formats."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import fastavro
import pyarrow.parquet as pq
from pyarrow.types import is_timestamp


def contents(data: bytes) -> Iterator[object]:
    # Parquet's footer, page headers and page indexes are not compressed, so the raw bytes
    # cover every statistic. Paimon's manifests have no suffix, so formats go by their magic.
    yield data
    if data.startswith(b"PAR1"):
        for batch in pq.ParquetFile(io.BytesIO(data)).iter_batches():
            for column in batch.columns:
                # A timestamp can be beyond what Python's datetime holds.
                yield (column.cast("int64") if is_timestamp(column.type) else column).to_pylist()
    elif data.startswith(b"Obj\x01"):
        yield from fastavro.reader(io.BytesIO(data))


def holds(value: object, text: str) -> bool:
    match value:
        case None:
            return False
        case bytes():
            return text.encode() in value
        case dict():
            return holds(list(value.items()), text)
        case list() | tuple():
            return any(holds(item, text) for item in value)
    return text in str(value)


def main(folder: str, text: str) -> None:
    if not Path(folder).is_dir():
        sys.exit(f"error: {folder} is not a local folder")
    for path in sorted(Path(folder).rglob("*")):
        if path.is_file() and any(holds(part, text) for part in contents(path.read_bytes())):
            print(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
