"""What a run reads besides its config, and whether that is still what it was."""

from collections.abc import Iterator, Sequence
from typing import Any

from jaxrl_suite import references
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import kind_of, traits_of
from jaxrl_suite.io import named_files
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.store.manifest import Input
from jaxrl_suite.trainer import TrainerConfig


def of_config(request: Request, config: TrainerConfig) -> list[Input]:
    """Hash the user's code that a config names, its modules, and the files that it is given."""
    declared, defaults, hashed = config.declared(), config.flat(), list[Input]()
    for key in ("trainer", *dict.fromkeys([*defaults, *request.sweep])):
        values = request.every(key) or [defaults[key]]
        if key == "trainer" or (key in declared and kind_of(declared[key]) == "code"):
            hashed += (each for value in values if value is not None for each in _code(key, value))
        elif key not in declared:  # An entry of an open mapping, such as env_kwargs.
            hashed += _files(key, values)
    return hashed


def changed(saved: Sequence[Input], now: Sequence[Input]) -> list[Input]:
    """List those of `now` that were read before, and have other contents.

    Code and files may move, so they are known by their key. What the run did not record, as an
    older format may not have, cannot be compared.
    """
    before, after = _by_identity(saved), _by_identity(now)
    different = []
    for identity in (identity for identity in after if identity in before):
        hashes, current = [each.sha256 for each in before[identity]], after[identity]
        if len(hashes) == len(current):  # The values of a sweep may not change places.
            different += [
                each for each, old in zip(current, hashes, strict=True) if each.sha256 != old
            ]
        else:
            different += [each for each in current if each.sha256 not in hashes]
    return different


def check_code(saved: Sequence[Input], now: Sequence[Input], settings: Settings) -> list[str]:
    """Refuse code or files that have changed, unless the user allows it. Return what to say."""
    notes = []
    for each in changed(saved, now):
        subject = {
            "code": f"The source of {each.key}={each.reference}",
            "module": f"{each.reference}, which the code of {each.key} uses,",
            "file": f"The file {each.key}={each.reference}",
        }[each.kind]
        notes.append(f"{subject} has changed since the run was saved.")
    if notes and not settings.allow_code_change:
        raise InputError(f"{notes[0]} Put it back, or set allow_code_change=true to use it anyway.")
    return notes


def check_networks(
    source: Sequence[Input], now: Sequence[Input], config: type[TrainerConfig], settings: Settings
) -> list[str]:
    """As `check_code`, for the `inference` code that is to run the weights of another run."""
    notes = []
    for key in (key for key, x in config.declared().items() if traits_of(x).get("inference")):
        before, after = ([x for x in each if x.key == key] for each in (source, now))
        # An object and a file are hashed in different ways, so they cannot be compared.
        forms = {references.is_placeholder(x.reference) for x in before + after if x.kind == "code"}
        if len(forms) == 1:
            notes += check_code(before, after, settings)
    return notes


def _by_identity(inputs: Sequence[Input]) -> dict[tuple[str, ...], list[Input]]:
    groups: dict[tuple[str, ...], list[Input]] = {}
    for each in inputs:
        name = each.reference if each.kind == "module" else ""
        groups.setdefault((each.kind, each.key, name), []).append(each)
    return groups


def _code(key: str, value: Any) -> Iterator[Input]:
    if sha256 := references.source_hash(value):
        yield Input(kind="code", key=key, reference=references.label(value), sha256=sha256)
        for name, sha256 in references.import_hashes(value).items():
            yield Input(kind="module", key=key, reference=name, sha256=sha256)


def _files(key: str, values: Sequence[Any]) -> Iterator[Input]:
    for value in values:
        if files := named_files.named_by(key, value):
            yield Input(
                kind="file", key=key, reference=str(value), sha256=named_files.sha256(files)
            )
