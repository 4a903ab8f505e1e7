"""The `ganfuse` command. Each module here parses, calls the Python API and prints."""

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

import ganfuse
from ganfuse.console import show_messages
from ganfuse.errors import GanfuseError

_COMMANDS = (
    "demo",
    "train",
    "check",
    "predict",
    "sample",
    "tag",
    "evaluate",
    "export",
    "importing",
    "study",
)


def build_app() -> typer.Typer:
    """The application with all its commands."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback(help=ganfuse.__doc__)
    def root(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, help="Print the version.")
        ] = False,
    ) -> None:
        show_messages()

    for name in _COMMANDS:
        import_module(f"{__name__}.{name}").register(app)
    return app


def main() -> None:
    """Run the command line, showing a user's mistake as one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The names of files and classes need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()()
    except GanfuseError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        # The system may refuse even a look at a path, as it does inside another user's folder.
        if error.filename is None:
            raise
        sys.exit(f"error: cannot use {error.filename}: {error.strerror}.")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ganfuse {ganfuse.__version__}")
        raise typer.Exit
