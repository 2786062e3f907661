"""Starts servers and commands, and waits for them."""

import contextlib
import logging
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil
from typer.testing import CliRunner

from scorenorm.cli import app
from scorenorm.client import Client
from scorenorm.testing import running_server

PROJECT_ROOT = Path(__file__).parents[2]
ADMIN_KEY = "0123456789abcdef-for-tests"


def build_environment(**variables):
    """Return this process's environment without its `SCORENORM_*` variables, updated with `variables`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SCORENORM_")}
    return inherited | variables


def run_cli_process(*arguments, cwd=None, **variables):
    """Run a command in its own process, for tests of start-up, concurrency or the real entry point."""
    command = [sys.executable, "-m", "scorenorm", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=build_environment(**variables), capture_output=True, text=True, timeout=120
    )


def run_cli(*arguments, cwd=".", **variables):
    """Run a command in this process, and return what `run_cli_process` would. It is not thread-safe."""
    environment = {name: None for name in os.environ if name.startswith("SCORENORM_")} | variables
    # Server commands install a log handler on the runner's temporary stderr.
    with contextlib.chdir(cwd), mock.patch.object(logging.root, "handlers", []):
        result = CliRunner().invoke(
            app, list(map(str, arguments)), env=environment, prog_name="scorenorm", catch_exceptions=False
        )
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def wait_until(condition, timeout_seconds=20, poll_interval_seconds=0.05):
    """Poll `condition` until it is true, and fail the test on timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition was still false after {timeout_seconds} s"
        time.sleep(poll_interval_seconds)


def start_server(database_url, *arguments, **settings):
    """Return a context manager that runs `serve` on `database_url`, with `ADMIN_KEY` as its admin key."""
    environment = {"SCORENORM_DATABASE_URL": database_url, "SCORENORM_ADMIN_KEY": ADMIN_KEY, **settings}
    return running_server(environment, ["serve", *arguments])


def start_server_with_limits(directory, resource_limits=None, **limits):
    """Start a server with `limits` overriding `scorenorm.limits`, and `resource_limits` as its rlimits."""
    lines = ["import resource", "from scorenorm import limits", f"vars(limits).update({limits})"]
    for name, value in (resource_limits or {}).items():
        lines.append(f"resource.setrlimit(resource.{name}, ({value}, {value}))")
    (directory / "sitecustomize.py").write_text("\n".join(lines))
    search_path = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return running_server({"PYTHONPATH": os.pathsep.join(search_path)})


def has_exited(process):
    """Return whether the psutil `process` is a zombie or no longer exists."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def start_two_processes(database_url):
    """Yield eight clients of two SQLite workers, or of two PostgreSQL replicas that start concurrently."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        if database_url.startswith("sqlite"):
            urls = [stack.enter_context(start_server(database_url, "--workers", "2")).url] * 2
        else:
            urls = [
                server.url
                for server in pool.map(stack.enter_context, [start_server(database_url) for _ in range(2)])
            ]
        yield [stack.enter_context(Client(url, ADMIN_KEY, retries=0, timeout=60)) for url in urls * 4]
