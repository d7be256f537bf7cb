"""The files that lie around a Stable-Baselines3 model, and say how its inputs were made.

| Saved by | Model | Beside it |
|---|---|---|
| RL Baselines3 Zoo | Any zip in `ID_1/` | `ID/`, with config.yml, args.yml and vecnormalize.pkl |
| The zoo, for a model hub | The only model in its folder | The same, but vec_normalize.pkl |
| `CheckpointCallback` | `NAME_100_steps.zip` | `NAME_vecnormalize_100_steps.pkl` |
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.sb3.archive import is_model
from jaxrl_suite.io.yaml_text import read_python_dump

_CONFIG, _ARGS = "config.yml", "args.yml"
_STATISTICS = ("vecnormalize.pkl", "vec_normalize.pkl")
_CHECKPOINT = re.compile(r"(.+)_(\d+_steps)")


class Sidecars(NamedTuple):
    """What the files around a model record. Any of them may be missing.

    Attributes:
        statistics: The file of its `VecNormalize`.
        source: The zoo's config.yml, for messages.
        config: The zoo's hyperparameters.
        wrappers: The arguments of each wrapper that `config` names, by its class's name.
        env_id: The environment that it was trained in.
    """

    statistics: Path | None
    source: Path
    config: dict[str, Any]
    wrappers: dict[str, dict[str, Any]]
    env_id: str | None
    env_kwargs: dict[str, Any]


def model_in(folder: Path) -> Path:
    """Return the final model in a folder of the zoo, or the only model in any other."""
    models = _models(folder)
    final = [path for path in models if _zoo_folder(path) == path.absolute().with_suffix("")]
    if len(candidates := final or models) == 1:
        return candidates[0]
    example = f", such as {candidates[0].name}" if candidates else ""
    raise InputError(f"{folder} is a folder. Give the file itself{example}.")


def read_sidecars(model: Path) -> Sidecars:
    """Find and read the files that belong to a model."""
    beside, zoo = model.absolute().parent, _zoo_folder(model)
    is_alone = zoo is None and [path.name for path in _models(beside)] == [model.name]
    folder, places = zoo or beside, []
    if step := _CHECKPOINT.fullmatch(model.stem):
        places.append(beside / f"{step[1]}_vecnormalize_{step[2]}.pkl")
    if zoo or is_alone:
        places += [folder / name for name in _STATISTICS]
    has_settings = zoo or all((folder / name).is_file() for name in (_CONFIG, _ARGS))
    config, args = (_settings(folder / name) if has_settings else {} for name in (_CONFIG, _ARGS))
    env_id, source = args.get("env"), folder / _CONFIG
    kwargs = _mapping(config.get("env_kwargs"), source)
    kwargs |= _mapping(args.get("env_kwargs"), folder / _ARGS)
    kwargs.pop("render_mode", None)
    statistics = next((path for path in places if path.is_file()), None)
    env_id = env_id if isinstance(env_id, str) else None
    return Sidecars(statistics, source, config, _wrappers(config, source), env_id, kwargs)


def _models(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*.zip")) if path.is_file() and is_model(path)]


def _zoo_folder(model: Path) -> Path | None:
    """It is named after the environment, as are the final model and the folder that holds both."""
    beside, names = model.absolute().parent, (_CONFIG, _ARGS, *_STATISTICS)
    folders = sorted({path.parent for name in names for path in beside.glob(f"*/{name}")})
    if (namesake := beside / model.stem) in folders:
        return namesake
    is_interim = model.stem == "best_model" or model.stem.startswith("rl_model_")
    for folder in folders:
        is_only = is_interim and len(folders) == 1 and (folder / _ARGS).is_file()
        if is_only or beside.name.startswith(f"{folder.name}_"):
            return folder
    return None


def _settings(path: Path) -> dict[str, Any]:
    try:
        return _mapping(read_python_dump(path), path)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. The import needs it.") from error


def _mapping(value: Any, source: Path) -> dict[str, Any]:
    try:
        return {str(key): item for key, item in dict(value or {}).items()}
    except (TypeError, ValueError):
        raise InputError(f"{source} is not as the zoo writes it. Copy it again.") from None


def _wrappers(config: dict[str, Any], source: Path) -> dict[str, dict[str, Any]]:
    """Each key holds one wrapper or a list. A wrapper is a class, or maps one to its arguments."""
    wrappers = {}
    for key in ("env_wrapper", "vec_env_wrapper"):
        named = config.get(key) or []
        for each in named if isinstance(named, list) else [named]:
            for name, arguments in (
                {each: {}} if isinstance(each, str) else _mapping(each, source)
            ).items():
                wrappers[name.rpartition(".")[2]] = _mapping(arguments, source)
    return wrappers
