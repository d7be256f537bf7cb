"""What the commands share: options, exit codes and output."""

import contextlib
import ctypes
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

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
    bool,
    typer.Option(
        "--trust-code", help="Allow importing the Python code that the run's config names."
    ),
]
Weights = Annotated[
    Literal["best", "last"],
    typer.Option(
        help="Which weights to use. If the trainer keeps no best weights, best means last.  "
        "[default: best; with --step, last]",
        show_default=False,
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...",
        help="Config keys to change, such as gamma=0.9.",
        show_default=False,
        autocompletion=completion.keys,
    ),
]


TYPED = "jaxrl.typed"
"""Where a command's context keeps its words as they were typed, less secrets."""


class Result(NamedTuple):
    """What a command returns.

    Attributes:
        summary: What `--json` prints.
        show: Prints the result for people.
        error: What went wrong, although there is a result.
    """

    summary: dict[str, Any]
    show: Callable[[], None]
    exit_code: int = 0
    error: str | None = None


class Command(TyperCommand):
    """A command that prints its `Result`. With `--json` it prints one object, whatever happens.

    The function declares `as_json: Json`, and leaves it to this class. Its other options are named
    as the API's keywords are, so it can pass them on as `context.params`.
    """

    def invoke(self, ctx: Any) -> None:
        as_json = ctx.params.pop("as_json")
        if "weights" in ctx.params and ctx.get_parameter_source("weights").name == "DEFAULT":
            del ctx.params["weights"]  # The API's own default depends on the step.
        with _working(as_json):
            result: Result = super().invoke(ctx)
        if as_json:
            _print_json(result.summary)
        else:
            result.show()
        if result.error:
            print(f"Error: {result.error}", file=sys.stderr)
        raise typer.Exit(result.exit_code)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        as_json = "--json" in args
        ctx.meta[TYPED] = ("jaxrl", self.name, *map(_without_secrets, args))
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            flag = getattr(error, "option_name", "")
            takes_keys = any(each.name == "overrides" for each in self.params)
            if flag.startswith("--") and hasattr(error, "possibilities") and takes_keys:
                key = flag[2:].replace("-", "_")
                error.message += f". A config key is given as {key}=VALUE."  # type: ignore[attr-defined]
            if as_json and hasattr(error, "format_message"):
                _print_json({"error": error.format_message()})
            raise


def _without_secrets(word: str) -> str:
    """Hide the value in KEY=VALUE, --sweep=KEY=VALUE or SECTION={KEY: VALUE}."""
    for match in re.finditer(r"([\w.-]+)['\"]?\s*[=:]\s*(?=(.+))", word, re.DOTALL):
        if redacted(match[2], match[1]) == HIDDEN:
            return word[: match.end()] + HIDDEN
    return str(redacted(word))


def whole_number(text: str | int) -> int:
    """Parse an option such as 64, 1_000_000, 1,000,000 or 1e6."""
    if re.fullmatch(r"\d{1,3}(,\d{3})+", str(text)):  # As the commands print it.
        return int(str(text).replace(",", ""))
    with contextlib.suppress(ValueError):
        if (number := float(text)).is_integer():
            return int(number)
    raise typer.BadParameter(f"{text!r} is not a whole number.")


def number_option(help: str, metavar: str = "N") -> Any:
    """Declare an option that takes a whole number."""
    return typer.Option(help=help, metavar=metavar, parser=whole_number)


def member_option(help: str) -> Any:
    """Declare `--member`, which takes an index or `best`."""

    def member(text: str | int) -> int | str:
        try:
            return text if text == "best" else whole_number(text)
        except typer.BadParameter:
            raise typer.BadParameter(f"{text!r} is neither a member's number nor best.") from None

    return typer.Option(help=help, metavar="I|best", parser=member)


EpisodeSeed = Annotated[int, number_option("The first episode's seed.", "FIRST")]
Step = Annotated[
    int | None,
    number_option("A kept checkpoint, as `jaxrl checkpoints` lists them.  [default: the newest]"),
]


def with_flags(overrides: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Join KEY=VALUE words and the options that set config keys, where those are given."""
    values = parse_assignments(overrides or [])
    for key, value in flags.items():
        if value is not None and values.setdefault(key, value) != value:
            raise InputError(f"--{key} and {key}= are both given. Keep one.")
    return values


def shown_path(text: str) -> str:
    """Write a path to be typed, from the working directory if it lies there."""
    path, here = Path(text), Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))


def start_jax(values: dict[str, Any]) -> "Request":
    """Start JAX as the typed settings ask, and return all that was typed as a request."""
    from jaxrl_suite.run import machine
    from jaxrl_suite.run.request import Request

    given = Request.of(values)
    machine.start(given.settings())
    return given


def open_run(
    path: str | Path,
    overrides: list[str] | None,
    trust_code: bool,
    step: int | None,
    **options: Any,
) -> tuple["Run", dict[str, Any]]:
    """Start JAX, and open the run that a command names. Also return the command's other options."""
    given = start_jax(parse_assignments(overrides or []))

    from jaxrl_suite.api.runs import Run

    return Run(Path(path), given, trust_code, step), options


def at_step(step: int | None) -> str:
    """Word the step at which a run was opened, to follow what was read there."""
    return "" if step is None else f" at step {step:,}"


@contextlib.contextmanager
def _working(as_json: bool) -> Iterator[None]:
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
            _print_json({"error": str(error)})
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as interruption:
        if as_json:
            _print_json({"error": "Interrupted."})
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
        if os.name == "posix":  # C's own buffer would otherwise be written after the result.
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


def _print_json(result: dict[str, Any]) -> None:
    """Print one object, with null for every number that is not finite."""
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None)))
