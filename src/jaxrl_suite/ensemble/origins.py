"""From a config to its data."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from jaxrl_suite.ensemble import files
from jaxrl_suite.ensemble.collect import collect_expert, collect_random
from jaxrl_suite.ensemble.config import COLLECT, EXPERT, FILES, ONLINE, SYNTHETIC, EnsembleConfig
from jaxrl_suite.ensemble.data_source import DataSource
from jaxrl_suite.ensemble.episodes import join_episodes
from jaxrl_suite.ensemble.log import Log
from jaxrl_suite.ensemble.matching import match_columns, match_task_clock
from jaxrl_suite.ensemble.recorded import Recorded
from jaxrl_suite.ensemble.synthetic import Synthetic, task_scales
from jaxrl_suite.ensemble.units import Clock
from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer import read_shared

IN_PIECES = (
    "The held-out rows may be pieces or copies of training episodes, which makes their scores too "
    "good: this run has check_logs=false, as all from before that key have. For true scores, "
    "train a new run, or give other files to `jaxrl eval --data`."
)

_READ_WITH = {
    ("columns", "max_gap", "time_unit"): {FILES},
    ("validation_fraction",): {FILES, EXPERT, COLLECT},
    ("time_grid", "dt_multiple", "substeps"): {SYNTHETIC, EXPERT},
    ("samples_per_dim", "random_samples", "reuse_samples"): {SYNTHETIC},
    ("collect_rows",): {EXPERT, COLLECT},
    ("expert",): {EXPERT},
    ("max_samples", "validation_interval", "validation_size", "data_seed", "control"): {
        *(SYNTHETIC, EXPERT, COLLECT, FILES)
    },
    ("online", "reward", "terminated", "eval_episodes", "eval_interval"): {ONLINE},
}


def open_source(config: EnsembleConfig) -> DataSource:
    """Read, collect or prepare to draw the data."""
    task = config.task
    if config.env is None and config.origin != FILES:
        raise InputError(
            "The ensemble needs something to learn from: data=FILE for your logs, or env=NAME."
        )
    if config.origin == SYNTHETIC:
        return Synthetic(config)
    if config.origin == COLLECT:
        return Recorded(config, collect_random(config))
    if task and config.origin == EXPERT:
        return Recorded(config, collect_expert(config), task_scales(task), config.model_step)
    log = read_shared(
        _read_episodes,
        str(config.data),
        config.columns,
        is_split=config.validation_size > 0,
        is_literal=not config.check_logs,
        max_gap=config.max_gap,
        dt=config.dt,
        time_unit=config.time_unit,
    )
    notes = match_columns(log, task, "The data", f"env={config.env}") if task else ()
    source = Recorded(config, dataclasses.replace(log, notes=log.notes + notes))
    if task and config.control.episodes:
        match_task_clock(Clock(source.dt, source.time_unit, "the data"), task)
    return source


def _read_episodes(
    pattern: str, columns: files.Columns, *, is_split: bool, is_literal: bool, **options: Any
) -> Log:
    """Read a log, with its episodes made whole if some are to be held out."""
    log = files.read_log(pattern, columns, is_literal=is_literal, **options)
    if not is_split:
        return log
    if not is_literal:
        return join_episodes(log)
    with contextlib.suppress(InputError):
        if np.array_equal(join_episodes(log).episode, log.episode):
            return log
    return dataclasses.replace(log, notes=(*log.notes, IN_PIECES))


def idle_notes(config: EnsembleConfig) -> dict[str, str]:
    """Give a note for each key that is set, but belongs to another kind of data."""
    return {
        key: f"{key} has no effect with {config.origin} as the data."
        for keys, origins in _READ_WITH.items()
        for key in keys
        if config.origin not in origins
        and getattr(config, key) != EnsembleConfig.model_fields[key].default
    }
