"""Reads a table as Iceberg with DuckDB."""

from importlib.resources import files
from urllib.parse import urlsplit

import duckdb

import queries
import s3
from arrow_rows import arrow_rows
from cells import Instant, print_block


def connect(folder: str) -> duckdb.DuckDBPyConnection:
    # Extensions come from their wheels, never from the network.
    db = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    db.execute("SET enable_progress_bar = false")
    for name in ("avro", "httpfs", "iceberg"):
        wheel = files(f"duckdb_extension_{name}")
        db.load_extension(f"{wheel}/extensions/v{duckdb.__version__}/{name}.duckdb_extension")
    if store := s3.settings_for(folder):
        endpoint = urlsplit(store.endpoint)
        db.execute(
            "CREATE SECRET (TYPE s3, URL_STYLE 'path',"
            " ENDPOINT ?, USE_SSL ?, KEY_ID ?, SECRET ?, REGION ?)",
            [endpoint.netloc, endpoint.scheme == "https", store.key_id, store.secret, store.region],
        )
    return db


def comparison(condition: queries.Condition) -> tuple[str, object]:
    """Gives SQL with one placeholder, and the value for it."""
    quoted = condition.column.replace('"', '""')
    left = f'"{quoted}" {condition.op}'
    match condition.value:
        case Instant(micros):
            return f"{left} make_timestamptz(?::BIGINT)", micros
        case float(number):
            # As a number, NaN would be bound as NULL.
            return f"{left} ?::DOUBLE", repr(number)
        case value:
            return f"{left} ?", value


def main() -> None:
    folder, asked = queries.from_arguments()
    db = connect(folder)
    for query in asked:
        comparisons = [comparison(condition) for condition in query.conditions]
        where = " AND ".join(sql for sql, _ in comparisons) or "true"
        values = [folder, *(value for _, value in comparisons)]
        rows = db.execute(f"FROM iceberg_scan(?) WHERE {where}", values).to_arrow_table()
        print_block(((name, None) for name in rows.column_names), arrow_rows(rows))


if __name__ == "__main__":
    main()
