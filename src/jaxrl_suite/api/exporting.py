"""Writing a member's weights, or a run's log, as another program's files."""

from pathlib import Path

from jaxrl_suite import interop
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError
from jaxrl_suite.export.policy_files import SUFFIXES, export_policy
from jaxrl_suite.interop.format import Format, Out
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import check_outside_runs, is_folder
from jaxrl_suite.saved.opened import OpenedRun


def export_member(
    run: OpenedRun, to: str, member: int | None, which: str, out: Out, overwrite: bool
) -> list[Path]:
    """Write a member in the format `to`, and return the files, the main one first.

    Without a `member`, a log has every member's rows, and weights are those of member 0.
    """
    formats = [each for each in interop.FORMATS if each.to and each.to == to]
    if not formats and to not in SUFFIXES:
        names = dict.fromkeys([*SUFFIXES, *(x.to for x in interop.FORMATS if x.to)])
        raise InputError(f"to should be one of {', '.join(names)}, not {to!r}.")
    if formats and formats[0].is_log:
        return formats[0].write(run, member, which, out, overwrite)
    check_outside_runs(expanded(out))
    usual, suffix = SUFFIXES.get(to, ".pt"), Path(out).suffix.lower()
    if suffix != usual and suffix in SUFFIXES.values() and not is_folder(out):
        raise InputError(f"--to {to} writes no {suffix} file. Give --out a folder, or NAME{usual}.")
    member = run.weights.check(0 if member is None else member)
    if formats:
        files = _writer(formats, run, member).write(run, member, which, out, overwrite)
    else:
        files = export_policy(to, run, member, which, out, overwrite)
    if run.record.members[member].status == "diverged":
        warn(f"Member {member} diverged. These are weights from before that.")
    return files


def _writer(formats: list[Format], run: OpenedRun, member: int) -> Format:
    for each in formats:
        if each.can_write(run, member):
            return each
    raise InputError(
        f"--to {formats[0].to} is for runs of {', '.join(sorted(x.trainer for x in formats))}, and "
        f"the trainer of {run.folder.path} is {run.record.config['trainer']}. Take its arrays from "
        "Python, with run.weights(member)."
    )
