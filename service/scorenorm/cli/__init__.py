"""The command line interface. Slow imports are lazy, so that simple commands start quickly."""

import gc
import os
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from scorenorm import __version__, limits
from scorenorm.cli import (
    calibrations,
    decision_log,
    evaluation,
    keys,
    operations,
    scores,
    server,
    users,
    verification,
)
from scorenorm.cli.output import print_error
from scorenorm.errors import Busy, Forbidden, ScorenormError, Unauthorized, Unavailable

EXIT_CODE_BY_ERROR = {Unauthorized: 3, Forbidden: 3, Busy: 4, Unavailable: 4}
BAD_INPUT_EXIT_CODE = 2


class _ErrorReportingGroup(TyperGroup):
    """A command group that prints an expected error as one line, and exits with that error's code."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except ScorenormError as error:
            print_error(error.detail)
            sys.exit(EXIT_CODE_BY_ERROR.get(type(error), BAD_INPUT_EXIT_CODE))
        except BrokenPipeError:
            raise  # Typer exits silently, as `scorenorm export | head` needs.
        except OSError as error:
            print_error(f"{error.strerror or error}: {error.filename}" if error.filename else str(error))
            sys.exit(BAD_INPUT_EXIT_CODE)


app = typer.Typer(
    cls=_ErrorReportingGroup,
    help="Per-user score normalization, decisions and thresholds for any biometric matcher.",
    epilog=(
        "Exit codes: 0 success or accepted; 1 not accepted, not healthy or check failed; 2 invalid input "
        "or request refused; 3 API key missing or not allowed; 4 service unavailable or busy."
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for module in (evaluation, server, scores, calibrations, verification, operations, decision_log, users):
    app.add_typer(module.commands)
app.add_typer(keys.commands, name="keys")


@app.command("version")
def print_version() -> None:
    """Print the version."""
    print(__version__)


def main() -> None:
    """Run the `scorenorm` command."""
    # The matrix products are small, so more BLAS threads would only busy-wait on cores that other work needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(limits.GC_THRESHOLD)
    app(prog_name="scorenorm")
