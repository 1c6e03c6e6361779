"""S3 settings. All are required, so that no client falls back on AWS or looks for credentials."""

import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class S3:
    endpoint: str
    key_id: str
    secret: str
    region: str


def settings_for(folder: str) -> S3 | None:
    if not folder.startswith("s3://"):
        return None
    names = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION")
    if missing := [name for name in names if not os.environ.get(name)]:
        sys.exit(f"error: reading {folder} needs {', '.join(missing)}")
    return S3(*(os.environ[name] for name in names))
