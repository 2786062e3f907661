"""Runs a temporary PostgreSQL instance from the installed binaries."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psutil
import psycopg


def find_binaries():
    """Return the directory of PostgreSQL's programs, preferring Debian's newest version, or None."""
    debian_paths = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = debian_paths[-1] if debian_paths else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def find_free_port():
    """Return a TCP port that is unused on 127.0.0.1."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """A PostgreSQL instance with its files in `directory`. With `primary`, it is a streaming standby."""

    def __init__(self, directory, primary=None):
        self.directory = directory
        self.port = find_free_port()
        # PostgreSQL refuses to run as root.
        self._os_user = "nobody" if os.geteuid() == 0 else None
        if self._os_user:
            shutil.chown(directory, self._os_user)
        common_options = "--username=postgres", "--no-sync"
        if primary:
            primary_options = "--host=127.0.0.1", f"--port={primary.port}"
            self._run_program(
                "pg_basebackup",
                *common_options,
                *primary_options,
                "--write-recovery-conf",
                "--checkpoint=fast",
            )
        else:
            self._run_program("initdb", *common_options, "--auth=trust", "--encoding=UTF8", "--no-locale")

    def start(self):
        """Start the instance, and wait until it accepts connections."""
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories={self.directory}"
        self._run_program("pg_ctl", "start", "--wait", "--log", f"{self.directory}/log", "-o", options)

    def crash(self):
        """Stop the instance without a clean shutdown."""
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    def promote(self):
        """Promote this standby to a primary."""
        self._run_program("pg_ctl", "promote", "--wait")

    @contextmanager
    def simulate_crash(self):
        """Crash the instance, and restart it when the block ends."""
        self.crash()
        yield
        self.start()

    @contextmanager
    def simulate_hang(self):
        """Suspend all of the instance's processes until the block ends."""
        postmaster = psutil.Process(int(Path(self.directory, "data/postmaster.pid").read_text().split()[0]))
        postmaster.suspend()
        processes = [postmaster, *postmaster.children()]
        try:
            for process in processes[1:]:
                process.suspend()
            yield
        finally:
            for process in processes:
                process.resume()

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"t{uuid.uuid4().hex}"
        address = f"postgresql://postgres@127.0.0.1:{self.port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{address}/{name}"

    def _run_program(self, program, *arguments):
        command = [find_binaries() / program, "--pgdata", f"{self.directory}/data", *arguments]
        subprocess.run(command, user=self._os_user, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def start_postgres(primary=None):
    """Yield a running instance, which is a streaming standby of `primary` if that is passed."""
    with tempfile.TemporaryDirectory(prefix="scorenorm-postgres-") as directory:
        postgres = Postgres(directory, primary)
        postgres.start()
        try:
            yield postgres
        finally:
            if Path(directory, "data/postmaster.pid").exists():
                postgres.crash()
