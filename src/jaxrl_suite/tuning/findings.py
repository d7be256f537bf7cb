"""What a search has found: its result, its config file and its page."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite import references
from jaxrl_suite.env_keys import changes_task
from jaxrl_suite.fields import nest
from jaxrl_suite.io.outputs import write_output
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.io.yaml_text import dump_yaml
from jaxrl_suite.report.estimates import Estimate, aggregate
from jaxrl_suite.run.settings import FORGOTTEN
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.tuning.journal import Journal, Outcome, Trial
from jaxrl_suite.tuning.space import Dimension, Space

_NOT_KEPT = {*FORGOTTEN, "seed", "seeds"}
_EDGE = 0.05
"""How near to an end of its range, as a share of it, a best value calls for a wider range."""


@dataclasses.dataclass(frozen=True)
class Findings:
    """A search in the folder `path`, finished or not."""

    journal: Journal
    space: Space
    path: Path
    unit: str
    subject: str | None

    @property
    def winner(self) -> Trial:
        """The finalist that did best on the second set of seeds."""
        return self.journal.ranked(fresh=True)[0]

    def shown(self, trial: Trial) -> dict[str, Any]:
        """Return a trial's values as JSON holds them, less secrets."""
        values = self.space.values(trial.choice)
        return redacted({key: _plain(value) for key, value in values.items()})

    @functools.cached_property
    def gain(self) -> Estimate | None:
        """The best setting's score less the untuned one's, seed by seed."""
        best, untuned = (self.journal.confirmed[name].scores for name in ("best", "untuned"))
        pairs = zip(best, untuned, strict=True)
        return _estimate([a - b for a, b in pairs if a is not None and b is not None])

    def verdict(self) -> str:
        """Say what the third set of seeds shows, and whether the task has changed too."""
        best, given = self.space.values(self.winner.choice), self.space.values(None)
        moved = ", ".join(k for k in best if changes_task(k) and best[k] != given[k])
        caveat = f" They differ in {moved}, so they were scored in different environments."
        return self._comparison() + caveat * bool(moved)

    def _comparison(self) -> str:
        if not self.winner.number:
            return "No setting did better than the given one."
        lost = [self.journal.confirmed[name].scores.count(None) for name in ("best", "untuned")]
        if any(lost):
            return (
                f"{lost[0]} seeds of the best setting have no score, and {lost[1]} of the untuned "
                "one. The means leave them out."
            )
        ends = [self.journal.sign * end for end in (self.gain and self.gain.interval) or (0, 0)]
        if min(ends) > 0:
            return "The best setting beats the untuned one."
        if max(ends) < 0:
            return "The untuned setting does better on these seeds, so keep it."
        return "These seeds do not show that the best setting beats the untuned one."

    def is_at_edge(self, dimension: Dimension) -> bool:
        """Whether the winner lies at an end of a key's range that could be moved outwards."""
        if not ((span := dimension.range) and self.winner.choice):
            return False
        places = np.array([span.low, self.winner.choice[dimension.key], span.high], float)
        low, value, high = np.log(places) if span.is_log else places
        gaps = {span.low: value - low, span.high: high - value}
        return any(gaps[end] <= _EDGE * (high - low) for end in gaps.keys() - dimension.bounds)

    def summary(self) -> dict[str, Any]:
        """Return what `jaxrl tune --json` prints."""
        journal, is_done = self.journal, len(self.journal.confirmed) == 2
        trials = [trial for trial in journal.trials if trial.outcome]
        known = {
            "status": "finished" if is_done else "stopped",
            "folder": str(self.path),
            "subject": self.subject,
            "score_name": journal.score_name,
            "higher_is_better": journal.sign > 0,
            "unit": self.unit,
            "steps_used": journal.steps_used,
            "trials": [self._described(trial) for trial in trials],
        }
        if not is_done:
            return known
        best, untuned = journal.confirmed["best"], journal.confirmed["untuned"]
        later = [*(x.fresh for x in trials if x.fresh), best, *[untuned] * (untuned != best)]
        return known | {
            "best": self.shown(self.winner),
            "baseline": self.shown(journal.trials[0]),
            **_named("score", "interval", estimate_of(best)),
            **_named("baseline_score", "baseline_interval", estimate_of(untuned)),
            **_named("gain", "gain_interval", self.gain),
            "verdict": self.verdict(),
            "final_seeds": len(best.scores),
            "confirmation_steps": sum(outcome.steps for outcome in later),
            "at_edge": [each.key for each in self.space.dimensions if self.is_at_edge(each)],
            "user_code": [each.reference for each in journal.inputs if each.kind == "code"],
            "config": str(self.path / "best.yaml"),
            "run": str(self.path / best.run),
            "page": str(self.path / "tune.html"),
        }

    def _described(self, trial: Trial) -> dict[str, Any]:
        outcome = trial.outcome
        assert outcome
        return {
            "number": trial.number,
            "values": self.shown(trial),
            "status": status_of(trial),
            "score": outcome.mean,
            "steps": outcome.steps,
            "run": str(self.path / outcome.run),
            "member": outcome.member,
            "finalist_score": trial.fresh and trial.fresh.mean,
        }

    def write(self, best: Sweep) -> None:
        """Write the page, and the winner's config unless it is there, perhaps edited."""
        from jaxrl_suite.tuning.page import render

        saved = best.saved_values()
        kept = {key: saved[key] for key in best.request.values if key in saved.keys() - _NOT_KEPT}
        if self.path.resolve().is_relative_to(Path.cwd()):
            kept = _relative(kept)
        if not (config := self.path / "best.yaml").exists():
            write_output(config, dump_yaml(nest(kept)).encode(), overwrite=False)
        write_output(self.path / "tune.html", render(self), overwrite=True)


def _relative(value: Any) -> Any:
    """Give paths from the working directory, so that a copy of a project uses its own files."""
    if isinstance(value, dict):
        return {key: _relative(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_relative(item) for item in value]
    if isinstance(value, str):
        return re.sub(rf"^(gymnasium:)?{re.escape(str(Path.cwd()))}/", r"\1./", value)
    return value


def status_of(trial: Trial) -> str:
    """Say how far a trial that has trained has come."""
    assert trial.outcome
    if None in trial.outcome.scores:
        return "no score"
    return "finished" if trial.final else "dropped" if trial.is_dropped else "waiting"


def estimate_of(outcome: Outcome) -> Estimate | None:
    """Return the mean over the seeds that have a score, with its 95% interval."""
    return _estimate([score for score in outcome.scores if score is not None])


def _estimate(values: list[float]) -> Estimate | None:
    return aggregate([np.array(values)]).mean if values else None


def _named(value: str, interval: str, found: Estimate | None) -> dict[str, Any]:
    return {value: found and found.value, interval: found and found.interval and [*found.interval]}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | str | None) else references.label(value)
