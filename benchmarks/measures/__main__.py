"""python -m benchmarks.measures SCORES_FOLDER [--only accuracy] [--draws 10]

The directory is as for benchmarks.accuracy, and also has the keystroke and LFW archives in dense/.
"""

import argparse
from pathlib import Path

from benchmarks.measures import accuracy, faces, ratios, safety

BENCHMARKS = {"accuracy": accuracy, "safety": safety, "faces": faces, "ratios": ratios}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("scores_directory", metavar="folder", type=Path)
parser.add_argument("--only", choices=BENCHMARKS)
parser.add_argument("--draws", type=int, default=10)
parser.add_argument(
    "--first-draw", type=int, default=200, help="the first seed; lower seeds were used to choose the design"
)
arguments = parser.parse_args()

seeds = range(arguments.first_draw, arguments.first_draw + arguments.draws)
for name in [arguments.only] if arguments.only else BENCHMARKS:
    BENCHMARKS[name].print_report(arguments.scores_directory, seeds)
