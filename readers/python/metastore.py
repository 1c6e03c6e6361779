"""The verbs of `readers/hive` that speak Thrift to the metastore."""

import json
import sys
from contextlib import closing, suppress

from hive_metastore import ttypes
from hive_metastore.ThriftHiveMetastore import Client
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport


def print_struct(struct: object) -> None:
    print(json.dumps(struct, default=vars, ensure_ascii=False, sort_keys=True))


def create_foreign(client: Client, database: str, name: str) -> None:
    with suppress(ttypes.AlreadyExistsException):
        client.create_database(ttypes.Database(name=database))
    storage = ttypes.StorageDescriptor(
        cols=[ttypes.FieldSchema(name="line", type="string")],
        inputFormat="org.apache.hadoop.mapred.TextInputFormat",
        outputFormat="org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
        serdeInfo=ttypes.SerDeInfo(
            serializationLib="org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe", parameters={}
        ),
    )
    table = ttypes.Table(
        dbName=database, tableName=name, tableType="MANAGED_TABLE", sd=storage, partitionKeys=[]
    )
    client.create_table(table)


def main() -> None:
    with closing(TBufferedTransport(TSocket("127.0.0.1", 9083))) as transport:
        transport.open()
        client = Client(TBinaryProtocol(transport))
        match sys.argv[1:]:
            case ["entry", database, name]:
                print_struct(client.get_table(database, name))
            case ["database", database]:
                print_struct(client.get_database(database))
            case ["create-foreign", database, name]:
                create_foreign(client, database, name)
            case unknown:
                sys.exit(f"error: unknown arguments {unknown}")


if __name__ == "__main__":
    main()
