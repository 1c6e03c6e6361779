"""The JSON form of values, and the block of lines that answers a query."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True)
class Instant:
    """Microseconds since 1970; a datetime would stop at years 1 and 9999."""

    micros: int


Value = bool | int | str | float | Decimal | Instant | bytes


def parse(cell: str) -> Value:
    match json.loads(cell):
        case bool() | int() | str() as plain:
            return plain
        case {"double": str(text)}:
            return float(text)
        case {"decimal": str(text)}:
            return Decimal(text)
        case {"micros": int(micros)}:
            return Instant(micros)
        case {"hex": str(text)}:
            return bytes.fromhex(text)
    raise ValueError(f"cannot compare with the cell {cell}")


def print_block(
    columns: Iterable[tuple[str, str | None]], rows: Iterable[Iterable[object]]
) -> None:
    _print({"columns": [{"name": name, "comment": comment} for name, comment in columns]})
    for row in rows:
        _print([_cell(value) for value in row])


def _print(line: object) -> None:
    print(json.dumps(line, ensure_ascii=False, separators=(",", ":")))


def _cell(value: object) -> object:
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            # The json module spells NaN and the infinities as Java and Rust parse them.
            return {"double": json.dumps(value)}
        case Decimal():
            return {"decimal": format(value, "f")}
        case Instant(micros):
            return {"micros": micros}
        case bytes() | bytearray():
            return {"hex": value.hex()}
    raise TypeError(f"no cell form for {value!r}")
