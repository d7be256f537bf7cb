"""The presets: YAML files named by their path, such as ppo/cartpole."""

from pathlib import Path

from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.io.files import expanded

_PACKAGE = Path(__file__).parents[1]


def presets() -> dict[str, Path]:
    """Map each preset's name to its file, which lies in the wheel or in the checkout."""
    shipped = _PACKAGE / "configs"
    root = shipped if shipped.is_dir() else _PACKAGE.parents[1] / "configs"
    files = {
        path.relative_to(root).with_suffix("").as_posix(): path for path in root.rglob("*.yaml")
    }
    return dict(sorted(files.items()))


def description(path: Path) -> str:
    """Return a preset's first comment line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def find_config(source: str) -> Path:
    """Return the file of a preset, or else the file at that path."""
    known, path = presets(), expanded(source)
    if source in known:
        return known[source]
    if path.is_file():
        return path
    raise InputError(
        f"There is no preset or file {source!r}.{nearest(source, known)} "
        "`jaxrl presets` lists the presets."
    )
