"""From a config to its data."""

import dataclasses

from jaxrl_suite.ensemble import files
from jaxrl_suite.ensemble.collect import collect_expert, collect_random
from jaxrl_suite.ensemble.config import COLLECT, EXPERT, FILES, SYNTHETIC, EnsembleConfig
from jaxrl_suite.ensemble.matching import match_columns
from jaxrl_suite.ensemble.recorded import Recorded
from jaxrl_suite.ensemble.source import Source
from jaxrl_suite.ensemble.synthetic import Synthetic, task_scales
from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer import read_shared

_READ_WITH = {
    ("columns", "max_gap"): {FILES},
    ("validation_fraction",): {FILES, EXPERT, COLLECT},
    ("time_grid", "dt_multiple", "substeps"): {SYNTHETIC, EXPERT},
    ("samples_per_dim", "random_samples", "reuse_samples"): {SYNTHETIC},
    ("collect_rows",): {EXPERT, COLLECT},
    ("expert",): {EXPERT},
}


def open_source(config: EnsembleConfig) -> Source:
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
        files.read_log, str(config.data), config.columns, max_gap=config.max_gap, dt=config.dt
    )
    notes = match_columns(log, task, "The data", f"env={config.env}") if task else ()
    return Recorded(config, dataclasses.replace(log, notes=log.notes + notes))


def unread_keys(config: EnsembleConfig) -> list[str]:
    """List the keys that are set, but belong to another kind of data."""
    return [
        key
        for keys, origins in _READ_WITH.items()
        for key in keys
        if config.origin not in origins
        and getattr(config, key) != EnsembleConfig.model_fields[key].default
    ]
