"""python -m benchmarks.accuracy SCORES_FOLDER [--postgres] [--runs 100]

The directory has NAME.dev.csv.gz and NAME.eval.csv.gz for each set that docs/accuracy.md lists.
"""

import argparse
import contextlib
from pathlib import Path

from benchmarks import coverage
from benchmarks.accuracy import faulty_inputs, fusion, guard, methods, rate_bounds
from benchmarks.accuracy.sets import ScoreSets
from scorenorm.testing import running_server
from tests.support.postgres import start_postgres

BENCHMARKS = {
    "methods": methods,
    "promises": rate_bounds,
    "guard": guard,
    "mishaps": faulty_inputs,
    "fusion": fusion,
}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("scores_directory", metavar="folder", type=Path)
parser.add_argument("--postgres", action="store_true", help="use a temporary PostgreSQL instead of SQLite")
parser.add_argument("--only", choices=BENCHMARKS)
parser.add_argument("--runs", type=int, default=100, help="runs of each simulation; 0 skips the simulations")
arguments = parser.parse_args()

with contextlib.ExitStack() as stack:
    environment = {}
    if arguments.postgres:
        environment["SCORENORM_DATABASE_URL"] = stack.enter_context(start_postgres()).create_database()
    server = stack.enter_context(running_server(environment))
    sets = ScoreSets(arguments.scores_directory, server.client)
    for name in [arguments.only] if arguments.only else BENCHMARKS:
        BENCHMARKS[name].print_report(sets)
if arguments.runs and not arguments.only:
    coverage.print_report(arguments.runs)
