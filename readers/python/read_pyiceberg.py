"""Reads a table as Iceberg with pyiceberg."""

from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any

from pyiceberg import expressions
from pyiceberg.table import StaticTable, Table
from pyiceberg.types import DecimalType, IcebergType

import queries
import s3
from arrow_rows import arrow_rows
from cells import Instant, Value, print_block

PREDICATES: dict[str, Any] = {
    "=": expressions.EqualTo,
    "<": expressions.LessThan,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThan,
    ">=": expressions.GreaterThanOrEqual,
}


def store_properties(location: str) -> dict[str, str]:
    if store := s3.settings_for(location):
        return {
            "s3.endpoint": store.endpoint,
            "s3.access-key-id": store.key_id,
            "s3.secret-access-key": store.secret,
            "s3.region": store.region,
        }
    return {}


def open_table(folder: str) -> StaticTable:
    return StaticTable.from_metadata(folder, store_properties(folder))


def literal(value: Value, column: IcebergType) -> object:
    if isinstance(value, Decimal) and isinstance(column, DecimalType):
        # pyiceberg takes only the column's own scale.
        exactly = Context(prec=column.precision, traps=[Inexact, InvalidOperation])
        return value.quantize(Decimal(10) ** -column.scale, context=exactly)
    return value.micros if isinstance(value, Instant) else value


def answer(table: Table, query: queries.Query) -> None:
    scan = table.scan()
    for condition in query.conditions:
        value = literal(condition.value, table.schema().find_type(condition.column))
        scan = scan.filter(PREDICATES[condition.op](condition.column, value))
    columns = ((field.name, field.doc) for field in scan.projection().fields)
    print_block(columns, arrow_rows(scan.to_arrow()))


def main() -> None:
    folder, asked = queries.from_arguments()
    table = open_table(folder)
    for query in asked:
        answer(table, query)


if __name__ == "__main__":
    main()
