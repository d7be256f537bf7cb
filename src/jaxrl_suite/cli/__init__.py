"""The `jaxrl` command. Each module parses, calls the API and prints; none imports JAX up front."""

import typer

from jaxrl_suite.cli import evaluate, presets, train

app = typer.Typer(
    help="Fast, resumable seed sweeps of reinforcement learning in JAX.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("presets")(presets.presets)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)


def main() -> None:
    """Run the command."""
    app(prog_name="jaxrl")
