"""python -m benchmarks.health SCORES_FOLDER [--only detection] [--months 100]

The directory is as for benchmarks.accuracy, and also has dense/keystroke-ageing.npz.
"""

import argparse
from pathlib import Path

from benchmarks.accuracy.sets import ScoreSets
from benchmarks.health import detection, false_alarms, retries
from scorenorm.testing import running_server

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("scores_directory", metavar="folder", type=Path)
parser.add_argument("--only", choices=["detection", "retries", "false-alarms"])
parser.add_argument("--months", type=int, default=100, help="simulated months for each scenario")
arguments = parser.parse_args()

with running_server() as server:
    sets = ScoreSets(arguments.scores_directory, server.client)
    if arguments.only in (None, "detection"):
        detection.print_report(sets)
    if arguments.only in (None, "retries"):
        retries.print_report(sets)
if arguments.only in (None, "false-alarms"):
    false_alarms.print_report(arguments.months)
