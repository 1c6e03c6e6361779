"""Reads a table with Apache Paimon's Python reader."""

from datetime import datetime, timedelta, timezone

from pypaimon import CatalogFactory
from pypaimon.common.identifier import Identifier
from pypaimon.schema.data_types import PyarrowFieldParser
from pypaimon.table.table import Table

import queries
import s3
from arrow_rows import arrow_rows
from cells import Instant, print_block

PREDICATES = {
    "=": "equal",
    "<": "less_than",
    "<=": "less_or_equal",
    ">": "greater_than",
    ">=": "greater_or_equal",
}


def open_table(folder: str) -> Table:
    warehouse, database, name = folder.rsplit("/", 2)
    options = {"warehouse": warehouse}
    if store := s3.settings_for(folder):
        options |= {
            "fs.s3.endpoint": store.endpoint,
            "fs.s3.accessKeyId": store.key_id,
            "fs.s3.accessKeySecret": store.secret,
            "fs.s3.region": store.region,
            "fs.s3.path.style.access": "true",
        }
    return CatalogFactory.create(options).get_table(Identifier(database.removesuffix(".db"), name))


def literal(table: Table, condition: queries.Condition) -> object:
    if not isinstance(condition.value, Instant):
        return condition.value
    column = PyarrowFieldParser.from_paimon_type(table.field_dict[condition.column].type)
    epoch = datetime(1970, 1, 1, tzinfo=timezone.utc if column.tz else None)
    return epoch + timedelta(microseconds=condition.value.micros)


def answer(table: Table, query: queries.Query) -> None:
    if query.snapshot is not None:
        table = table.copy({"scan.snapshot-id": str(query.snapshot)})
    read = table.new_read_builder()
    if query.conditions:
        builder = read.new_predicate_builder()
        predicates = [
            getattr(builder, PREDICATES[condition.op])(condition.column, literal(table, condition))
            for condition in query.conditions
        ]
        read = read.with_filter(builder.and_predicates(predicates))
    rows = read.new_read().to_arrow(read.new_scan().plan().splits())
    print_block(((field.name, field.description) for field in table.fields), arrow_rows(rows))


def main() -> None:
    folder, asked = queries.from_arguments(snapshots=True)
    table = open_table(folder)
    for query in asked:
        answer(table, query)


if __name__ == "__main__":
    main()
