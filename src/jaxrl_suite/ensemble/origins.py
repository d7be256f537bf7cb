"""From a config to its data."""

from jaxrl_suite.ensemble import files
from jaxrl_suite.ensemble.collect import collect_expert, collect_random
from jaxrl_suite.ensemble.config import COLLECT, EXPERT, FILES, SYNTHETIC, EnsembleConfig
from jaxrl_suite.ensemble.recorded import Recorded
from jaxrl_suite.ensemble.source import Source
from jaxrl_suite.ensemble.synthetic import Synthetic, task_scales
from jaxrl_suite.errors import InputError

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
    if config.origin == SYNTHETIC:
        return Synthetic(config)
    if config.origin == COLLECT:
        return Recorded(config, collect_random(config))
    if task and config.origin == EXPERT:
        timed = config.model_copy(update={"dt": config.step_length})
        return Recorded(timed, collect_expert(config), task_scales(task))
    log = files.read_log(str(config.data), config.columns, max_gap=config.max_gap, dt=config.dt)
    sizes = len(log.obs_names), len(log.action_names)
    if task and sizes != (len(task.obs_names), len(task.action_names)):
        raise InputError(
            f"The data has {sizes[0]} observations and {sizes[1]} actions, but env={config.env} "
            f"has {', '.join(task.obs_names)} and {', '.join(task.action_names)}. If the logs are "
            "of another system, use the preset ensemble/logs."
        )
    return Recorded(config, log)


def unread_keys(config: EnsembleConfig) -> list[str]:
    """List the keys that are set, but belong to another kind of data."""
    return [
        key
        for keys, origins in _READ_WITH.items()
        for key in keys
        if config.origin not in origins
        and getattr(config, key) != EnsembleConfig.model_fields[key].default
    ]
