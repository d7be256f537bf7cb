"""Whether a config may continue a saved run, or use its weights, or is another experiment."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxrl_suite import references
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import as_typed, flatten, kind_of
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.run import inputs
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.sources import split_source
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest
from jaxrl_suite.trainer import TrainerConfig

_REMEDY = "Give another --out for a new run; init_from=RUN starts it from this one's weights."


def check_restorable(record: RunManifest, sweep: Sweep) -> list[str]:
    """Refuse any change that would alter what the run learns. Return what to tell the user."""
    old, new, notes = flatten(record.config), sweep.saved_values(), []
    for key, value in sweep.trainer.Config.completed(Settings.completed(old)).items():
        if key in new and f"sweep.{key}" not in old:
            old[key] = list(value) if isinstance(value, tuple) else value

    if record.format_version == 1:
        for point in sweep.points:
            old |= point.config.check_format_1(old)

    length = sweep.points[0].config.length_key()
    before, after = old.get(length), new.get(length)
    if before and after and after > before:
        old[length] = after
        notes.append(
            f"{length} rises from {before:,} to {after:,}. Annealed values now follow the "
            "longer run's schedule, so they jump back up; without annealing nothing else changes."
        )
    for key in ("init_from", "sweep.init_from"):
        if old.get(key) != new.get(key) and _has_moved(old.get(key), new.get(key)):
            notes.append(f"init_from is taken to have moved from {old[key]} to {new[key]}.")
            old[key] = new[key]
    free = ("setting", "files", "saved_run")  # Data is compared by its hash.
    for values in (old, new):  # Of a sweep over such data, only the length has to stay.
        for key, items in values.items():
            if key.startswith("sweep.") and sweep.kind(key.removeprefix("sweep.")) in free:
                values[key] = f"{len(items)} long"
    changes = changes_between(old, new, [k for k in {**old, **new} if sweep.kind(k) not in free])
    if not changes and list(record.config.get("sweep", {})) != sweep.keys:
        changes.append(f"the sweeps were in the order {', '.join(record.config['sweep'])}")
    if changes:
        raise InputError(f"Cannot restore with a changed config: {'; '.join(changes)}. {_REMEDY}")
    return notes + inputs.check_code(record.inputs, sweep.inputs, sweep.settings)


def check_inference_keys(config: TrainerConfig, saved: Mapping[str, Any], source: str) -> None:
    """Refuse a `config` under which the weights of `source` would compute something else.

    Args:
        config: The config that is to use the weights.
        saved: The one that they were trained with, by dotted key.
        source: Names the weights in the message.
    """
    now = {
        key: references.label(value) if _is_code(config, key) and value is not None else value
        for key, value in config.flat().items()
    }
    now, then = config.inference_values(now), config.inference_values(config.completed(saved))
    keys = [key for key in now if key in then and _essence(now[key]) != _essence(then[key])]
    if keys:
        actual, needed = (
            " ".join(f"{k}={as_typed(each[k])}" for k in keys) for each in (now, then)
        )
        raise InputError(
            f"{actual} would change what the weights of {source} compute. They were trained with "
            f"{needed}: set that, or train a new run without them."
        )


def _is_code(config: TrainerConfig, key: str) -> bool:
    return (field := config.declared().get(key)) is not None and kind_of(field) == "code"


def changes_between(
    old: Mapping[str, Any], new: Mapping[str, Any], keys: Iterable[str]
) -> list[str]:
    """Describe how two saved configs differ in these keys."""
    return [
        f"{key} was {_show(old, key)} and is now {_show(new, key)}"
        for key in keys
        if _essence(old.get(key)) != _essence(new.get(key))
    ]


def _has_moved(old: Any, new: Any) -> bool:
    """Whether RUN[:MEMBER] is the same member of a copy, or of a run that has left its place."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_has_moved, old, new))
    if old == new or not (isinstance(old, str) and isinstance(new, str)):
        return old == new
    (before, *member), (after, *same) = split_source(old), split_source(new)
    left, arrived = RunFolder(before), RunFolder(after)
    if member != same or not left.holds_run():
        return member == same
    return arrived.holds_run() and left.read_record().id == arrived.read_record().id


def _essence(value: Any) -> Any:
    """A user's code is compared by its name and hash, not its path, so that it can move."""
    if isinstance(value, list | tuple):
        return [_essence(item) for item in value]
    name = references.code_name(value)
    return value if name is None else ("code", name)


def _show(values: Mapping[str, Any], key: str) -> str:
    return str(redacted(values[key], key)) if key in values else "not set"
