"""Naming a saved run's member, by its number or as the best, in RUN[:MEMBER][@STEP]."""

import dataclasses
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.env_keys import changes_task
from jaxrl_suite.errors import InputError, check_count
from jaxrl_suite.fields import as_typed
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.run.history import read_record
from jaxrl_suite.run.request import Request
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import Member, RunManifest

MemberChoice = int | Literal["best"]

_SOURCE = re.compile(r"(.*?)(?::(\d+|best))?(?:@(\d+(?:_\d+)*(?:\.\d+)?(?:e\+?\d+)?))?", re.DOTALL)


class Source(NamedTuple):
    """What RUN[:MEMBER][@STEP] says. Its text holds from any folder."""

    path: Path
    member: MemberChoice | None = None
    step: int | None = None

    def __str__(self) -> str:
        member = "" if self.member is None else f":{self.member}"
        return f"{self.path}{member}{'' if self.step is None else f'@{self.step}'}"


def split_source(source: str) -> Source:
    """Read RUN[:MEMBER][@STEP]. The name of a folder that exists is taken whole."""
    match = _SOURCE.fullmatch(source)
    assert match  # Every text does.
    path, member, step = match.groups()
    if path == source or os.path.isdir(expanded(source)):  # noqa: PTH112  It never raises.
        return Source(expanded(source).resolve())
    return Source(
        expanded(path).resolve(),
        int(member) if member and member.isdecimal() else member,  # type: ignore[arg-type]
        None if step is None else check_count(f"The step in {source}", float(step), 0),
    )


def anchor_source(source: Any) -> str | None:
    """Write RUN[:MEMBER][@STEP], or a `Run`, so that it holds from any folder."""
    if hasattr(source, "path"):
        return str(Source(Path(source.path).resolve(), step=getattr(source, "step", None)))
    return None if source is None else str(split_source(str(source)))


def best_member(record: RunManifest, name: str, messages: Messages) -> int:
    """Return the member with the best score, the first of equals, and tell the user which it is.

    Args:
        record: The run, as of the step at which to compare its members.
        name: What to call the run.
        messages: Also warned of whatever makes the comparison unfair.
    """
    members = record.members
    if len(members) == 1 and members[0].status != "diverged":  # An import has no score.
        return 0
    scored = {m.index: m.score for m in members if m.score is not None and m.status != "diverged"}
    if not scored:
        raise InputError(
            f"{name} has no best member: each has diverged, or has no {record.score_name} yet. "
            "Give a member's number."
        )
    best = members[(max if record.higher_is_better else min)(scored, key=scored.__getitem__)]
    setting = "".join(f", {key}={as_typed(x)}" for key, x in redacted(best.swept).items())
    messages.info(
        f"The best member of {name} is {best.index} (seed {best.seed}{setting}), with "
        f"{record.score_name} {best.score:.6g}."
    )
    if caveats := _caveats(record, scored, best):
        messages.warn(f"Member {best.index} is the best of {name}, but {'; and '.join(caveats)}.")
    return best.index


def _caveats(record: RunManifest, scored: Collection[int], best: Member) -> list[str]:
    members, caveats = [record.members[index] for index in scored], []
    if unscored := sum(m.index not in scored and m.status != "diverged" for m in record.members):
        caveats.append(f"{unscored:,} of {len(record.members):,} members have no score to compare")
    if len(steps := {member.steps for member in members}) > 1:
        caveats.append(
            f"the members have trained for unequal lengths, from {min(steps):,} to {max(steps):,} "
            f"{record.unit} ({best.steps:,} for this one)"
        )
    keys = [key for key in best.swept if changes_task(key)]
    worlds = {repr([member.swept[key] for key in keys]) for member in members}
    if len(worlds) > 1 or len({part.description.get("subject") for part in record.parts}) > 1:
        caveats.append("the members were scored in different environments")
    return caveats


def pin_best(request: Request, keys: Collection[str]) -> Request:
    """Replace `best` in these keys by the member's number, which is what a new run then saves."""

    def pinned(key: str, source: Source) -> Source:
        if key not in keys:
            return source
        record = read_record(RunFolder(source.path), source.step)
        name, messages = str(source._replace(member=None)), Messages(quiet=request.settings().quiet)
        return source._replace(member=best_member(record, name, messages))

    return _with_best_replaced(request, pinned)


def keep_best(request: Request, stored: Request) -> Request:
    """In a restore, let `best` be the member that the run began with, whichever is best now."""

    def kept(key: str, source: Source) -> Source:
        for typed, saved in zip(request.every(key), stored.every(key), strict=False):
            then = split_source(str(saved))
            is_same = split_source(str(typed)) == source == then._replace(member="best")
            if is_same and isinstance(then.member, int):
                Messages(quiet=request.settings().quiet).info(
                    f"{key}={source} stays member {then.member}, which this run began with."
                )
                return then
        return source

    return _with_best_replaced(request, kept)


def _with_best_replaced(request: Request, replace: Callable[[str, Source], Source]) -> Request:
    def replaced(key: str, value: Any) -> Any:
        if not (isinstance(value, str) and ":best" in value):
            return value
        source = split_source(value)
        other = replace(key, source) if source.member == "best" else source
        return value if other == source else str(other)

    return dataclasses.replace(
        request,
        values={key: replaced(key, value) for key, value in request.values.items()},
        sweep={key: [replaced(key, x) for x in items] for key, items in request.sweep.items()},
    )
