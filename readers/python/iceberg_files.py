"""Counts the live data files and delete files that pyiceberg lists for a table."""

import json
import sys

from pyiceberg.manifest import DataFileContent

from read_pyiceberg import open_table


def main(folder: str) -> None:
    table = open_table(folder)
    snapshot = table.current_snapshot()
    counts = {"data": 0, "deletes": 0}
    for manifest in snapshot.manifests(table.io) if snapshot else []:
        for entry in manifest.fetch_manifest_entry(table.io, discard_deleted=True):
            counts["data" if entry.data_file.content == DataFileContent.DATA else "deletes"] += 1
    print(json.dumps(counts, separators=(",", ":")))


if __name__ == "__main__":
    main(*sys.argv[1:])
