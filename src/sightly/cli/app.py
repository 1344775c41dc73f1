"""The `sightly` command. Subcommands import the library only once they run, to start quickly."""

import logging
import os
import sys
import warnings
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sightly import __version__
from sightly.errors import SightlyError
from sightly.names import printable

COMMANDS = (
    "score",
    "cull",
    "report",
    "select",
    "stars",
    "explain",
    "train",
    "evaluate",
    "compare",
    "export",
    "serve",
)
PIPE_CLOSED = 141  # as a shell reports it


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Typer's status would be 1, which here means that the run finished
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
            raise typer.Exit(PIPE_CLOSED) from None


app = typer.Typer(
    cls=_Commands,
    help="Predict how people would rate a picture.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for name in COMMANDS:
    app.command(name)(getattr(import_module(f"sightly.cli.{name}"), name))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sightly {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    library = logging.getLogger("sightly")
    library.handlers = [_Echo()]
    library.setLevel(logging.INFO)


class _Echo(logging.Handler):
    """What the library logs is the command's progress, on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(printable(record.getMessage()), err=True)


def _quieten_decoders() -> None:
    """They remark on odd metadata without naming the file. What matters is in its row."""
    warnings.filterwarnings("ignore", module=r"(PIL|pillow_heif)\b")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _arguments() -> list[str]:
    """On Windows, Typer would expand even quoted patterns, by rules other than Sightly's."""
    arguments = sys.argv[1:]
    return list(map(os.path.expanduser, arguments)) if sys.platform == "win32" else arguments


def main() -> None:
    _quieten_decoders()
    try:
        app(_arguments(), prog_name="sightly")
    except (SightlyError, OSError) as error:
        typer.echo(f"sightly: {_message(error)}", err=True)
        sys.exit(2)
    except Exception:
        # Python's own status would be 1, which here means that the run finished.
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
