"""Reads a table as Iceberg with Spark and Iceberg's Java library."""

import operator
import os
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import TimestampType

import queries
from cells import Instant, Value, print_block

COMPARISONS: dict[str, Callable[[Column, Column], Column]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def start(scratch: str) -> SparkSession:
    os.environ.pop("SPARK_HOME", None)
    os.environ |= {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
    }
    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": str(Path(os.environ["SPARK_JARS"], "*")),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.warehouse.dir": scratch,
        # Loading by path goes through this catalog, which would otherwise be Hive's.
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": scratch,
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def column(name: str) -> Column:
    quoted = name.replace("`", "``")
    return functions.col(f"`{quoted}`")


def literal(value: Value) -> Column:
    if isinstance(value, Instant):
        return functions.timestamp_micros(functions.lit(value.micros))
    return functions.lit(value)


def answer(table: DataFrame, query: queries.Query) -> None:
    for condition in query.conditions:
        compare = COMPARISONS[condition.op]
        table = table.where(compare(column(condition.column), literal(condition.value)))
    fields = table.schema.fields
    timed = [isinstance(field.dataType, TimestampType) for field in fields]
    selected = [
        functions.unix_micros(column(field.name)) if is_time else column(field.name)
        for field, is_time in zip(fields, timed, strict=True)
    ]
    rows = (
        [
            Instant(value) if is_time and value is not None else value
            for value, is_time in zip(row, timed, strict=True)
        ]
        for row in table.select(selected).collect()
    )
    print_block(((field.name, field.metadata.get("comment")) for field in fields), rows)


def main() -> None:
    folder, asked = queries.from_arguments()
    with TemporaryDirectory() as scratch, start(scratch) as spark:
        table = spark.read.format("iceberg").load(folder)
        for query in asked:
            answer(table, query)


if __name__ == "__main__":
    main()
