"""Tuning: search, choose among the finalists on new seeds, and confirm on a third set."""

import dataclasses
import itertools
import math
import os
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite import references
from jaxrl_suite.api.configs import ConfigSource, anchor_paths, changed, read_source
from jaxrl_suite.api.job import RUNS
from jaxrl_suite.api.training import collecting_rarely, train
from jaxrl_suite.api.trials import Stopped, Trials
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.diagnostics.metric_names import direction, metric_column
from jaxrl_suite.errors import InputError, RunError, check_count
from jaxrl_suite.io.files import draft_of, stamp
from jaxrl_suite.io.outputs import check_outside_runs
from jaxrl_suite.report.text import counted, number
from jaxrl_suite.run import distributed, inputs, machine
from jaxrl_suite.run.evaluating import logged_columns
from jaxrl_suite.run.request import DRAW_SETTINGS, Request
from jaxrl_suite.run.restoring import changes_between
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.sources import pin_best
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.tuning.findings import Findings
from jaxrl_suite.tuning.journal import Batch, Journal, Trial
from jaxrl_suite.tuning.progress import Progress
from jaxrl_suite.tuning.search import KEPT_ONE_IN, METHODS, Search
from jaxrl_suite.tuning.space import Choice, Space

_FINALISTS = 6
_PROBES = 32
"""Random settings in which a key must change nothing, for it to be refused."""


@dataclasses.dataclass(frozen=True)
class Options:
    """What `tune` is told beside the config. It describes them."""

    budget: int
    method: str = METHODS[0]
    batch: int | None = None
    final_seeds: int | None = None
    metric: str | None = None
    better: str | None = None


def tune(
    config: Any,
    /,
    *,
    sweep: Mapping[str, Iterable[Any] | str] | None = None,
    budget: int,
    out: str | os.PathLike[str] | None = None,
    method: str = METHODS[0],
    batch: int | None = None,
    final_seeds: int | None = None,
    metric: str | None = None,
    better: str | None = None,
    trust_code: bool = False,
    **overrides: Any,
) -> dict[str, Any]:
    """Search for the best setting of some keys, and confirm it on seeds that chose nothing.

    The same call with the same `out` goes on with a search that was stopped. docs/tuning.md
    describes the method and the folder.

    Args:
        config: What `train` takes. It is the first trial.
        sweep: For each key to search, a list of values, or text such as `loguniform:1e-4:1e-2`.
        budget: The most steps of all trials together. The finalists and the confirmation are extra.
        out: The search's folder. By default, a new one under `runs/`.
        method: `tpe`; `halving`, which is TPE that drops the worst trials part-way; or `random`.
        batch: Trials that train as one sweep. By default 4, 8 or 16, as the budget allows.
        final_seeds: Seeds of the confirmation, by default a batch's members. Each finalist gets
            half as many.
        metric: A task metric, such as `success`, or a column of the log, in place of the score.
        better: `higher` or `lower`, for a `metric` whose name does not say.
        trust_code: Allow importing the code that a run folder given as `config` names.
        **overrides: Config values, as for `train`. `seeds` is the number for each trial.

    Returns:
        What `jaxrl tune --json` prints.

    Raises:
        InputError: For bad input, before anything is trained.
        RunError: If training fails, or no trial has a score.

    Examples:
        >>> import jaxrl_suite
        >>> def cost(weights, key):
        ...     return ((weights - 1) ** 2).sum()
        >>> config = {"trainer": "evolution", "num_params": 3, "plot_parameters": False}
        >>> rates = {"lr_mu": "loguniform:0.01:1"}
        >>> found = jaxrl_suite.tune(config, cost=cost, total_steps=9, sweep=rates, budget=36)
        >>> list(found["best"]), found["steps_used"] <= 36
        (['lr_mu'], True)
    """
    options = Options(budget, method, batch, final_seeds, metric, better)
    with collecting_rarely():
        result, stopped_by = run_search(
            *read_search(config, overrides, sweep, trust_code), options, out
        )
    if stopped_by is not None:
        signal.raise_signal(stopped_by)
    return result


def read_search(
    config: Any, overrides: Mapping[str, Any], sweep: Any, trust_code: bool
) -> tuple[ConfigSource, dict[str, list[Any]]]:
    """Return the config to tune, in which a searched key keeps its value, and the space."""
    source = read_source(config, overrides, trust_code)
    given, typed = source.request, Request.of({"sweep": sweep})
    searched = anchor_paths(changed(given, typed))
    space = pin_best(searched, {"init_from"} & searched.sweep.keys()).sweep
    if not space:
        raise InputError("Name the keys to tune, as in --sweep learning_rate=loguniform:1e-4:1e-2.")
    values = given.unswept | given.values
    values = {k: x for k, x in values.items() if k not in (*DRAW_SETTINGS, "zip_sweep")}
    # A run's own value of a searched key is the first trial's, so it still needs trust.
    trusted = source.trusted
    if trusted is not None:
        build_sweep(Request(values, {}, given.folders), trusted, source.stored)
        trusted = {*trusted, *typed.sweep}
    return source._replace(request=Request(values, {}, given.folders), trusted=trusted), space


def run_search(
    source: ConfigSource,
    sweep: dict[str, list[Any]],
    options: Options,
    out: str | os.PathLike[str] | None,
) -> tuple[dict[str, Any], signal.Signals | None]:
    """Do a search. Return its result so far, and the signal that stopped it early, if one did."""
    settings = source.request.settings()
    _check(options, settings)
    machine.open_devices(settings)
    folder = RunFolder(Path(out or RUNS / f"{settings.name or source.name}-tuned-{stamp()}"))
    _check_place(folder)
    untuned = build_sweep(source.request, source.trusted, source.stored)
    if options.method == "halving" and untuned.points[0].config.length_key() in sweep:
        raise InputError("Halving compares trials of one length. Add --method tpe.")
    space = Space(sweep, untuned)
    with untuned.trainer.making_inputs(untuned, folder, None, train) as (untuned, _):
        source = source._replace(request=untuned.request, stored=None)
        tuner = _Tuner(source, untuned, space, options, folder.path)
        with folder.locked():
            return tuner.run()


def _check(options: Options, settings: Settings) -> None:
    check_count("--budget", options.budget, 1)
    for name, least in (("batch", 1), ("final_seeds", 2)):
        if getattr(options, name) is not None:
            check_count(f"--{name.replace('_', '-')}", getattr(options, name), least)
    if options.method not in METHODS:
        raise InputError(f"--method should be one of {', '.join(METHODS)}, not {options.method!r}.")
    if options.better not in (None, "higher", "lower"):
        raise InputError(f"--better should be higher or lower, not {options.better!r}.")
    if settings.dataset or distributed.count() > 1:
        raise InputError("A search runs in one process, and writes no dataset. Train its result.")


def _check_place(folder: RunFolder) -> None:
    path = folder.path
    check_outside_runs(path)
    if path.exists() and not (path / "tune.json").is_file():
        ours = {path / ".lock", path / "log.txt", folder.teachers, draft_of(path / "tune.json")}
        if not path.is_dir() or set(path.iterdir()) - ours:
            raise InputError(
                f"{path} exists and is not a search. Give --out a new or empty folder."
            )


def _step_of_dropping(traced: TracedTrainer) -> int:
    """Return a third of the steps or, if a trainer is scored in rounds, the end of that round."""
    trainer, step = traced.trainer, math.ceil(traced.total_steps / KEPT_ONE_IN)
    if not (rounds := trainer.periodic or trainer.review):
        return step
    later: Any = np.arange((step - 1) // trainer.units_per_step, traced.iterations, dtype=np.int32)
    return (
        int(next((i for i in later if rounds.is_due(i)), later[-1])) + 1
    ) * trainer.units_per_step


class _Tuner:
    """One search, checked and ready to run in a locked folder."""

    def __init__(
        self, source: ConfigSource, untuned: Sweep, space: Space, options: Options, path: Path
    ) -> None:
        settings, self._space, self._path = untuned.settings, space, path
        self._source, self._settings, self._file = source, settings, path / "tune.json"
        self._trials = trials = Trials(source, path, options.metric)
        self._stop = _step_of_dropping(trials.untuned)
        self._seeds = range(settings.seed, settings.seed + settings.seeds)
        self._refusal: InputError | None = None
        _, self._length = self._lengths(None)
        if (affordable := options.budget // self._length) < 2:
            raise InputError(
                f"--budget {options.budget:,} is too little: it counts the steps of all trials, "
                f"and one takes {self._length:,}. For 50 trials, give {50 * self._length:,}."
            )
        batch = options.batch or (16 if affordable >= 64 else 8 if affordable >= 32 else 4)
        members = batch * settings.seeds
        self._final_seeds = options.final_seeds or max(members, 4)
        trials.series.width = min(members, settings.part_size or members)
        self._search = Search(
            space, options.method, options.budget, batch, settings.seed, self._lengths
        )
        self._journal = self._new_journal(untuned, options)
        self._messages = Messages(
            path / "log.txt", quiet=settings.quiet, config=untuned.saved_config()
        )
        self._extra = (_FINALISTS * self._finalist_seeds + 2 * self._final_seeds) * self._one
        self._progress = Progress(self._messages, options.budget + self._extra)
        trials.series.messages = self._progress.messages
        if not self._file.exists():
            self._search.next_batch(self._journal)
            drawn = itertools.islice(space.suggest([], settings.seed, learns=False), _PROBES)
            trials.check_effects([space.values(choice) for choice in (None, *drawn)])

    @property
    def _finalist_seeds(self) -> int:
        return max(self._final_seeds // 2, 2)

    @property
    def _one(self) -> int:
        """The steps of one member of the given config."""
        return self._length // len(self._seeds)

    def _lengths(self, choice: Choice | None) -> tuple[int, int]:
        try:  # Beside the given config, since both must have one kind of score.
            traced = self._trials.plan(*map(self._space.values, (None, choice))).groups[-1].traced
        except InputError as error:
            self._refusal = self._refusal or error
            raise
        units, seeds = traced.trainer.units_per_step, len(self._seeds)
        early = min(math.ceil(self._stop / units), traced.iterations)
        return early * units * seeds, traced.iterations * units * seeds

    def _new_journal(self, untuned: Sweep, options: Options) -> Journal:
        traced, metric = self._trials.untuned, options.metric
        is_higher: bool | None = traced.trainer.score.higher_is_better
        if metric:
            if not traced.trainer.host_loop:  # A simulator's metrics show only as it runs.
                metric = metric_column(metric, logged_columns(traced), "This config's log")
            is_higher = is_higher if metric == traced.trainer.score.column else direction(metric)
        if options.better:
            is_higher = options.better == "higher"
        if is_higher is None:
            raise InputError(f"Is a higher {options.metric} better? Add --better higher or lower.")
        free = {key for key in Settings.declared() if untuned.kind(key) == "setting"} - {
            "part_size"
        }
        asked = {key: value for key, value in untuned.saved_values().items() if key not in free}
        asked |= {f"--{k.replace('_', '-')}": x for k, x in dataclasses.asdict(options).items()}
        for each in self._space.dimensions:
            asked[f"--sweep {each.key}"] = str(each.range or [*map(references.label, each.items)])
        asked["the order of --sweep"] = [each.key for each in self._space.dimensions]
        asked |= {f"the hash of {name}": x[:12] for name, x in self._trials.hashes.items()}
        signs = [1 if x else -1 for x in (is_higher, traced.trainer.score.higher_is_better)]
        return Journal(asked=asked, inputs=untuned.inputs, sign=signs[0], training_sign=signs[1])

    def run(self) -> tuple[dict[str, Any], signal.Signals | None]:
        """Do what is still to do, and write the config and the page."""
        if self._file.exists():
            self._resume()
        journal, tell, search = self._journal, self._messages.info, self._search
        journal.write(self._file)
        tell(f"{'Going on' if journal.steps_used else 'Tuning'} in {self._path}")
        tell(
            f"{counted(len(self._space.dimensions), 'key')}, by {search.method}, in batches of "
            f"{search.width}: {search.budget:,} {self._trials.untuned.trainer.unit} to search, and "
            f"about {self._extra:,} more to choose and confirm"
        )
        for note in self._source.notes:
            self._messages.warn(note)
        try:
            with self._messages.bar():
                while not journal.batches[-1].is_done or self._plan_batch():
                    self._train_batch(journal.batches[-1])
                self._confirm(self._choose())
        except Stopped as stop:
            return self._findings().summary(), stop.by
        findings = self._findings()
        findings.write(self._trials.sweep_of(self._space.values(findings.winner.choice)))
        return findings.summary(), None

    def _resume(self) -> None:
        saved, now = Journal.read(self._file), self._journal
        if changes := changes_between(saved.asked, now.asked, saved.asked | now.asked):
            raise InputError(
                f"Cannot go on with the search in {self._path}: {'; '.join(changes)}. Repeat its "
                "command, or give another --out."
            )
        for note in inputs.check_code(saved.inputs, now.inputs, self._settings):
            self._messages.warn(note)
        self._journal, self._trials.column = saved, saved.score_name

    def _plan_batch(self) -> bool:
        has_ended = any(trial.fresh for trial in self._journal.trials)
        is_planned = not has_ended and self._search.next_batch(self._journal)
        self._journal.write(self._file)
        return bool(is_planned)

    def _train_batch(self, batch: Batch) -> None:
        journal, place = self._journal, len(self._journal.batches)
        trials = [journal.trials[number] for number in batch.trials]
        is_early, earlier = batch.kind == "early", [x.early for x in trials if x.early]
        size = sum(self._lengths(x.choice)[0] if is_early else x.length for x in trials)
        if self._refusal:
            self._progress.warn(f"Some settings are passed over. For one: {self._refusal}")
        self._progress.begin(
            f"batch {place}", journal.steps_used - sum(x.steps for x in earlier), size
        )
        outcomes = self._trials.train(
            f"batches/{place}",
            self._values(trials),
            self._seeds,
            self._stop if is_early else None,
            earlier,
        )
        if place == 1 and all(outcome.mean is None for outcome in outcomes):
            early = " If it is too early for one, add --method tpe." * is_early
            raise RunError(
                f"No trial of the first batch has a value of {self._trials.column or 'the score'}. "
                f"If they diverged, search lower learning rates.{early} Then give another --out."
            )
        for trial, outcome in zip(trials, outcomes, strict=True):
            trial.early = outcome if is_early else trial.early
            trial.final = outcome if outcome.is_whole else None
        batch.is_done, journal.score_name = True, self._trials.column
        journal.write(self._file)
        best = journal.ranked(trials)[0]
        how = {"whole": "", "early": ", part-way", "rest": ", on to the end"}
        self._messages.info(
            f"Batch {place}: {counted(len(trials), 'trial')}{how[batch.kind]}. Its best is trial "
            f"{best.number}, at {number(outcomes[trials.index(best)].mean)}."
        )

    def _choose(self) -> Trial:
        """Train the best trials on a second set of seeds, and return the best of them there.

        The given config is always among them, so that a lucky trial does not simply replace it.
        """
        journal = self._journal
        whole = [x for x in journal.ranked() if x.final and x.final.mean is not None]
        finalists = [journal.trials[0], *(x for x in whole if x.number)][:_FINALISTS]
        if not whole:
            raise RunError("Every trial diverged. Search lower learning rates, with another --out.")
        self._progress.total = journal.steps_used + self._extra
        if not finalists[0].fresh:
            seeds = range(self._seeds.stop, self._seeds.stop + self._finalist_seeds)
            self._progress.begin(
                "finalists", journal.steps_used, _FINALISTS * len(seeds) * self._one
            )
            outcomes = self._trials.train("finalists", self._values(finalists), seeds)
            for trial, outcome in zip(finalists, outcomes, strict=True):
                trial.fresh = outcome
            journal.write(self._file)
        return journal.ranked(fresh=True)[0]

    def _confirm(self, winner: Trial) -> None:
        """Train the winner and the given config on a third set of seeds."""
        journal, first = self._journal, self._seeds.stop + self._finalist_seeds
        seeds, size = range(first, first + self._final_seeds), self._final_seeds * self._one
        for left, name, trial in ((2, "best", winner), (1, "untuned", journal.trials[0])):
            if name == "untuned" and trial is winner:
                journal.confirmed[name] = journal.confirmed["best"]
            elif name not in journal.confirmed:
                self._progress.begin(
                    f"confirming: {name}", self._progress.total - left * size, size
                )
                [journal.confirmed[name]] = self._trials.train(name, self._values([trial]), seeds)
            journal.write(self._file)

    def _values(self, trials: Iterable[Trial]) -> list[dict[str, Any]]:
        return [self._space.values(trial.choice) for trial in trials]

    def _findings(self) -> Findings:
        trainer = self._trials.untuned.trainer
        subject = trainer.description.get("subject")
        return Findings(self._journal, self._space, self._path, trainer.unit, subject)
