"""The command line that every reader takes: a table's folder, then its queries."""

import sys
from dataclasses import dataclass, field

import cells

OPERATORS = ("=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Condition:
    column: str
    op: str
    value: cells.Value


@dataclass
class Query:
    conditions: list[Condition] = field(default_factory=list)
    snapshot: int | None = None


def from_arguments(*, snapshots: bool = False) -> tuple[str, list[Query]]:
    # argparse would take a column named "-x" for an option.
    folder, *rest = sys.argv[1:]
    queries = [Query()]
    while rest:
        match rest:
            case ["--where", column, op, cell, *rest] if op in OPERATORS:
                queries[-1].conditions.append(Condition(column, op, cells.parse(cell)))
            case ["--snapshot", snapshot, *rest] if snapshots:
                queries[-1].snapshot = int(snapshot)
            case ["--then", *rest]:
                queries.append(Query())
            case _:
                sys.exit(f"error: this reader does not take {sys.argv[2:]}")
    return folder, queries
