"""What the commands share: options, exit codes and output."""

import contextlib
import json
import math
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from jaxrl_suite.cli import completion
from jaxrl_suite.cli.display import showing_messages
from jaxrl_suite.errors import InputError, RunError
from jaxrl_suite.io.redaction import HIDDEN, redacted
from jaxrl_suite.run.values import parse_assignments

if TYPE_CHECKING:
    from jaxrl_suite.api.runs import Run
    from jaxrl_suite.run.request import Request

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are in the way.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the code that the run's folder names.")
]
Weights = Annotated[
    Literal["best", "last"], typer.Option(help="best is last where the trainer keeps no best.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...",
        help="Config values.",
        show_default=False,
        autocompletion=completion.keys,
    ),
]


TYPED = "jaxrl.typed"
"""Where a command's context keeps its words as they were typed, less secrets."""


class Command(TyperCommand):
    """A command that keeps the promise of `--json` even when its arguments cannot be parsed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        as_json = "--json" in args
        ctx.meta[TYPED] = ("jaxrl", self.name, *map(_without_secrets, args))
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            flag = getattr(error, "option_name", "")
            if flag.startswith("--") and hasattr(error, "possibilities") and self._takes_keys():
                key = flag[2:].replace("-", "_")
                error.message += f". A config key is given as {key}=VALUE."  # type: ignore[attr-defined]
            if as_json and hasattr(error, "format_message"):
                print_json({"error": error.format_message()})
            raise

    def _takes_keys(self) -> bool:
        return any(each.name == "overrides" for each in self.params)


def _without_secrets(word: str) -> str:
    """Hide the value in KEY=VALUE, --sweep=KEY=VALUE or SECTION={KEY: VALUE}."""
    for match in re.finditer(r"([\w.-]+)['\"]?\s*[=:]\s*(?=(.+))", word, re.DOTALL):
        if redacted(match[2], match[1]) == HIDDEN:
            return word[: match.end()] + HIDDEN
    return str(redacted(word))


def whole_number(text: str | int) -> int:
    """Parse an option such as 64, 1_000_000 or 1e6."""
    with contextlib.suppress(ValueError):
        if (number := float(text)).is_integer():
            return int(number)
    raise typer.BadParameter(f"{text!r} is not a whole number.")


def number_option(help: str, metavar: str = "N") -> Any:
    """Declare an option that takes a whole number."""
    return typer.Option(help=help, metavar=metavar, parser=whole_number)


EpisodeSeed = Annotated[int, number_option("The first episode's seed.", "FIRST")]


def start_jax(values: dict[str, Any]) -> "Request":
    """Start JAX as the typed settings ask, and return all that was typed as a request."""
    from jaxrl_suite.run import machine
    from jaxrl_suite.run.request import Request

    given = Request.of(values)
    machine.start(given.settings())
    return given


def open_run(path: Path, overrides: list[str] | None, trust_code: bool) -> "Run":
    """Start JAX, and open a run to play its members."""
    given = start_jax(parse_assignments(overrides or []))

    from jaxrl_suite.api.runs import Run

    return Run(path, given, trust_code)


@contextlib.contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Keep standard output for the result, and turn errors into a message and an exit code."""

    def interrupt(number: int, _: object) -> None:
        raise KeyboardInterrupt(number)

    before = signal.signal(signal.SIGTERM, interrupt)  # Training sets its own, which saves.
    try:
        with _stdout_to_stderr(), showing_messages():
            yield
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        if as_json:
            print_json({"error": str(error)})
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as interruption:
        if as_json:
            print_json({"error": "Interrupted."})
        raise typer.Exit(143 if signal.SIGTERM in interruption.args else 130) from None
    finally:
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Divert what users' code and native libraries print."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def print_json(result: dict[str, Any]) -> None:
    """Print one object, with null for every number that is not finite."""
    print(json.dumps(_finite(result)))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
