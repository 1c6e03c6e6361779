"""Prints the seconds that DuckDB takes for a query over a table `t`: the best of three runs."""

import sys
import timeit

from read_duckdb import connect


def main() -> None:
    folder, query = sys.argv[1:]
    db = connect(folder)
    sql = f"WITH t AS (FROM iceberg_scan(?)) {query}"
    print(min(timeit.repeat(lambda: db.execute(sql, [folder]).fetchall(), number=1, repeat=3)))


if __name__ == "__main__":
    main()
