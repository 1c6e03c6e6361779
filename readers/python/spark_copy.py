"""Starts a standalone Spark cluster, submits the copy job to it, and stops it."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import pyspark

JOB = Path(__file__).resolve().parents[2] / "deploy/spark/copy_job.py"
SPARK_HOME = Path(pyspark.__file__).parent
HOST = "127.0.0.1"
MASTER = f"spark://{HOST}:7077"
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
PR_SET_PDEATHSIG = 1

Process = subprocess.Popen[bytes]


def spark_variables(scratch: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SPARK_", "PYSPARK_"))
    }
    return inherited | {
        "SPARK_HOME": str(SPARK_HOME),
        "SPARK_LOCAL_IP": HOST,
        "SPARK_LOCAL_HOSTNAME": HOST,
        "SPARK_LOCAL_DIRS": str(scratch / "local"),
        "SPARK_DAEMON_JAVA_OPTS": JAVA_OPTIONS,
        "PYSPARK_PYTHON": sys.executable,
    }


@contextmanager
def running(
    program: str, arguments: list[str], variables: dict[str, str], log: IO[bytes] | None = None
) -> Iterator[Process]:
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.Popen(
        [str(SPARK_HOME / "bin" / program), *arguments],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
        # A test that fails kills this script outright, which must not leave the cluster behind.
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM)),
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@contextmanager
def daemon(folder: Path, main_class: str, arguments: list[str], ready: str) -> Iterator[Process]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "log"
    # Without the driver's settings, so that a task has only those that the job passes on.
    variables = {
        name: value
        for name, value in spark_variables(folder).items()
        if not name.startswith(("AWS_", "DOCWEIR_"))
    } | {"AWS_EC2_METADATA_DISABLED": "true", "SPARK_WORKER_DIR": str(folder / "work")}
    command = [f"org.apache.spark.deploy.{main_class}", "--host", HOST, "--webui-port", "0"]
    with path.open("wb") as log, running("spark-class", command + arguments, variables, log) as jvm:
        settled = wait_until(lambda: jvm.poll() is not None or ready in path.read_text(), 120)
        if not settled or jvm.poll() is not None:
            sys.exit(f"error: Spark's {folder.name} did not start:\n{path.read_text()}")
        yield jvm


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                found += map(int, (thread / "children").read_text().split())
    return found


def descendants(pid: int) -> Iterator[int]:
    for child in children(pid):
        yield child
        yield from descendants(child)


def is_copying(pid: int) -> bool:
    try:
        return b"\0copy\0work\0" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return False


def freeze_a_task(executor: int) -> int | None:
    """Stops a task where it is, so that it can neither finish first nor end by itself later."""
    for task in filter(is_copying, descendants(executor)):
        with suppress(ProcessLookupError):
            os.kill(task, signal.SIGSTOP)
            if is_copying(task):
                return task
    return None


def kill_a_busy_executor(workers: list[Process]) -> bool:
    for executor in (child for worker in workers for child in children(worker.pid)):
        if (task := freeze_a_task(executor)) is not None:
            os.kill(executor, signal.SIGKILL)
            require_death(task)
            return True
    return False


def require_death(task: int) -> None:
    if not wait_until(lambda: not is_copying(task), 20):
        os.kill(task, signal.SIGKILL)
        sys.exit("error: a task outlived its executor")


def main() -> int:
    scratch = Path(sys.argv[1]).resolve()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    settings = {
        "spark.ui.enabled": "false",
        "spark.log.level": "WARN",
        "spark.executor.memory": "512m",
        "spark.driver.extraJavaOptions": JAVA_OPTIONS,
        "spark.executor.extraJavaOptions": JAVA_OPTIONS,
        # Otherwise the first executor to start may take every task of a small copy.
        "spark.cores.max": "2",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
    }
    submit = ["--master", MASTER, *(f"--conf={key}={value}" for key, value in settings.items())]
    submit += [str(JOB), *sys.argv[2:]]
    worker = ("worker.Worker", ["--cores", "1", "--memory", "1g", MASTER], "registered with master")

    with ExitStack() as stack:
        start = stack.enter_context
        start(daemon(scratch / "master", "master.Master", ["--port", "7077"], "state: ALIVE"))
        workers = [start(daemon(scratch / f"worker-{number}", *worker)) for number in (1, 2)]
        job = start(running("spark-submit", submit, spark_variables(scratch / "driver")))
        while os.environ.get("KILL_AN_EXECUTOR") == "1" and job.poll() is None:
            if kill_a_busy_executor(workers):
                print("killed executor", flush=True)
                break
            time.sleep(0.02)
        return job.wait()


if __name__ == "__main__":
    sys.exit(main())
