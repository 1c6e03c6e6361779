"""Reads a table as Iceberg with pyiceberg, which finds it by name in Glue or a Hive metastore."""

import sys

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.hive import HiveCatalog
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

import queries
import s3
from read_pyiceberg import answer, store_properties


class Files(PyArrowFileIO):
    """Takes the S3 settings late, because only the catalog's answer tells if they are needed."""

    def new_input(self, location: str) -> PyArrowFile:
        self.properties = {**self.properties, **store_properties(location)}
        return super().new_input(location)


def open_catalog(address: str) -> Catalog:
    properties = {"py-io-impl": f"{__name__}.Files"}
    if address.startswith("thrift://"):
        return HiveCatalog("hive", uri=address, **properties)
    if address != "glue":
        sys.exit(f"error: the catalog must be glue or thrift://HOST:PORT, not {address}")
    glue = s3.settings("AWS_ENDPOINT_URL_GLUE", "Glue")
    properties |= {
        "glue.endpoint": glue.endpoint,
        "glue.access-key-id": glue.key_id,
        "glue.secret-access-key": glue.secret,
        "glue.region": glue.region,
    }
    return GlueCatalog("glue", None, **properties)


def main() -> None:
    catalog = open_catalog(sys.argv.pop(1))
    name, asked = queries.from_arguments()
    table = catalog.load_table(name)
    for query in asked:
        answer(table, query)


if __name__ == "__main__":
    main()
