"""python -m benchmarks.speed [--peers PYTHON] [--database SQLite] [--only decisions]     Needs wrk.

Prints the tables of docs/speed.md.
"""

import argparse
import compileall
import tempfile
from pathlib import Path

import scorenorm
from benchmarks.speed import controls, offline, scaling, targets
from benchmarks.speed.harness import start_default_server
from benchmarks.tables import print_table

DATABASES = ("SQLite", "PostgreSQL")
# Each takes a new server and a temporary directory, and yields table rows.
SERVER_BENCHMARKS = {
    "decisions": targets.measure_decisions,
    "measures": targets.measure_decisions_with_measures,
    "controls": controls.measure_decisions_with_controls,
    "writes": targets.measure_single_writes,
    "first_imports": targets.measure_first_imports,
    "large_file": targets.measure_large_file,
    "million_users": targets.measure_million_users,
    "erasure": targets.measure_erasure,
    "record": controls.measure_decision_log,
}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("--peers", help="a Python interpreter that has pyeer, bob.measure and pandas")
parser.add_argument("--database", choices=DATABASES)
parser.add_argument("--only", choices=[*SERVER_BENCHMARKS, "offline", "growth", "bank"], nargs="+")
arguments = parser.parse_args()
databases = [arguments.database] if arguments.database else DATABASES
# pip has compiled the peers' bytecode, but does not compile an editable install.
compileall.compile_dir(scorenorm.__path__[0], quiet=1)


def is_selected(name):
    """Return whether `--only` is absent or includes `name`."""
    return not arguments.only or name in arguments.only


def run_benchmark(benchmark, database):
    """Return the rows of `benchmark`, measured on a new server with `database`."""
    with start_default_server(database) as server, tempfile.TemporaryDirectory() as directory:
        return list(benchmark(server, Path(directory)))


def iter_server_rows():
    """Yield the rows of the selected `SERVER_BENCHMARKS`, with a result column for each database."""
    for name in filter(is_selected, SERVER_BENCHMARKS):
        tables = [run_benchmark(SERVER_BENCHMARKS[name], database) for database in databases]
        for rows in zip(*tables, strict=True):
            title, target, _ = rows[0]
            yield [title, target, *(result for _, _, result in rows)]


if any(map(is_selected, SERVER_BENCHMARKS)):
    print_table("The service", ["work", "target", *databases], iter_server_rows())
if is_selected("offline"):
    with tempfile.TemporaryDirectory() as temporary_directory:
        offline_rows = [
            *offline.measure_evaluations(Path(temporary_directory), arguments.peers),
            *offline.measure_startup(),
        ]
    print_table("Without a service", ["work", "target", "ratio"], offline_rows)
if is_selected("growth"):
    scaling.print_scaling_report(databases)
if is_selected("bank"):
    scaling.print_large_calibration_report(databases[0])
