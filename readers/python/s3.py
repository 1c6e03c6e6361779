"""AWS settings. All are required, so that no client falls back on AWS or seeks credentials."""

import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    endpoint: str
    key_id: str
    secret: str
    region: str


def settings_for(folder: str) -> Settings | None:
    return settings("AWS_ENDPOINT_URL", folder) if folder.startswith("s3://") else None


def settings(endpoint_variable: str, subject: str) -> Settings:
    names = (endpoint_variable, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION")
    if missing := [name for name in names if not os.environ.get(name)]:
        sys.exit(f"error: reading {subject} needs {', '.join(missing)}")
    return Settings(*(os.environ[name] for name in names))
