"""conda_create.py PREFIX SPEC: installs a conda-forge package on a machine with no conda client."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(prefix: str, spec: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(*sys.argv[1:]))
