"""Runs docweir's first copy on a Spark cluster.

    spark-submit copy_job.py --binary ./docweir --tasks 256 --config docweir.toml

The driver plans and commits; Spark runs the tasks and retries those that fail. Every machine must
be able to run the binary and reach MongoDB and the warehouse, so a folder must be a shared one,
named by its absolute path.

The configuration and the driver's AWS_* and DOCWEIR_* variables travel to the executors over
Spark's own connections, which are unencrypted by default. The file is also stored in each
executor's folder, so keep passwords in variables such as DOCWEIR_MONGODB__URI.
"""

import argparse
import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark import SparkConf, SparkContext, SparkFiles

BINARY = "docweir"
CONFIG = "docweir.toml"
TAIL_LINES = 30
PR_SET_PDEATHSIG = 1


def die_with_this_process() -> Callable[[], None] | None:
    """Returns what a child must run before its program, to be killed when this process ends.

    Spark ends its Python workers when their executor dies or their task is cancelled.
    """
    if sys.platform != "linux":
        return None
    parent, prctl = os.getpid(), ctypes.CDLL(None).prctl

    def arrange() -> None:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)

    return arrange


def work(task: int, variables: dict[str, str]) -> None:
    binary, config = SparkFiles.get(BINARY), SparkFiles.get(CONFIG)
    tail: deque[str] = deque(maxlen=TAIL_LINES)
    with subprocess.Popen(
        [binary, "copy", "work", "--config", config, "--task", str(task)],
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        preexec_fn=die_with_this_process(),
    ) as child:
        for line in child.stderr or ():
            sys.stderr.write(line)
            tail.append(line)
    if child.returncode != 0:
        raise RuntimeError(f"task {task} ended with status {child.returncode}:\n{''.join(tail)}")


def run_tasks(binary: Path, config: Path, tasks: int) -> None:
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(("AWS_", "DOCWEIR_"))
    }
    with TemporaryDirectory() as folder, SparkContext(conf=SparkConf()) as spark:
        # Spark finds a shipped file by its base name, and the two given may share one.
        spark.addFile(str(shutil.copy(binary, Path(folder, BINARY))))
        spark.addFile(str(shutil.copy(config, Path(folder, CONFIG))))
        spark.setJobDescription("docweir copy work")
        spark.parallelize(range(tasks), tasks).foreach(lambda task: work(task, variables))


def run_step(binary: Path, config: Path, step: str, *options: str) -> None:
    status = subprocess.call([binary, "copy", step, "--config", config, *options])
    if status != 0:
        sys.exit(f"error: docweir copy {step} ended with status {status}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--binary", type=Path, required=True, help="the docweir program")
    parser.add_argument("--tasks", type=int, required=True, help="how many parts to copy in")
    parser.add_argument("--config", type=Path, required=True, help="a docweir.toml with [sync]")
    arguments = parser.parse_args()
    binary, config, tasks = arguments.binary.resolve(), arguments.config.resolve(), arguments.tasks
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        parser.error(f"--binary: {binary} is not an executable file")
    if not config.is_file():
        parser.error(f"--config: {config} is not a file")
    if tasks < 1:
        parser.error("--tasks must be at least 1")

    run_step(binary, config, "plan", "--tasks", str(tasks))
    run_tasks(binary, config, tasks)
    run_step(binary, config, "commit")


if __name__ == "__main__":
    main()
