"""Serves one collection with Eve, on a free loopback port."""

import sys

from eve import Eve
from waitress import create_server


def main(uri: str, database: str, callers: int) -> None:
    posts = {
        "datasource": {"source": "peer_eve_posts"},
        "schema": {"caller": {"type": "integer"}, "likes": {"type": "integer"}},
        "resource_methods": ["POST"],
        "item_methods": ["GET", "PATCH"],
    }
    settings = {
        "MONGO_URI": uri,
        "MONGO_DBNAME": database,
        "MONGO_WRITE_CONCERN": {"w": "majority"},
        "HATEOAS": False,
        "DOMAIN": {"posts": posts},
    }
    server = create_server(
        Eve(settings=settings),
        host="127.0.0.1",
        port=0,
        threads=callers,
        connection_limit=callers + 100,
    )
    print(f"listening on port {server.effective_port}", file=sys.stderr, flush=True)
    server.run()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
