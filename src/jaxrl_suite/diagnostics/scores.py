"""Scores on a scale from a random player's, 0, to a reference's, 1.

atari-scores.csv, in which a blank means not reported, holds:

| Column | Games | Source |
|---|---|---|
| random, human | 57 | Mnih et al. (2015) and Wang et al. (2016), as in DeepMind's dqn_zoo |
| der | 26 | Data-efficient Rainbow, van Hasselt et al. (2019), as in SPR (Schwarzer et al., 2021) |
| nature | 49 | DQN, Mnih et al. (2015) |
"""

import csv
import functools
import importlib.resources
import math
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError, nearest

_LABELS = {"human": "", "der": "DER", "nature": "Nature"}


def normalized(
    key: str, baselines: str | Mapping[str, float]
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Return a function from a row, or from columns, to (x − random)/(reference − random).

    x is `<key>Average`, or else `key`. Each reference gives `<key><reference>Normalized`, and
    `human` plain `<key>Normalized`. A reference that is missing, or equals random, gives NaN.

    Args:
        key: The score, such as `GameScore`.
        baselines: An Atari game, as `ms_pacman` or `ALE/MsPacman-v5`; or the scores of `random`
            and of each reference, such as `{"random": 0.5, "DQN": 9.2}`.
    """
    given = _atari(baselines) if isinstance(baselines, str) else dict(baselines)
    are_numbers = all(isinstance(score, numbers.Real) for score in given.values())
    if "random" not in given or len(given) < 2 or not are_numbers:
        raise InputError(
            "Baselines are an Atari game, or the scores of random and of at least one reference, "
            f"as in {{'random': 0.5, 'human': 30}}, not {baselines!r}."
        )
    floor = given.pop("random")
    spans = {
        f"{key}{_LABELS.get(name, name)}Normalized": (score - floor) or math.nan
        for name, score in given.items()
    }

    def derive(row: Mapping[str, Any]) -> dict[str, Any]:
        x = row.get(f"{key}Average", row.get(key))
        return {} if x is None else {name: (x - floor) / span for name, span in spans.items()}

    return derive


def _atari(game: str) -> dict[str, float]:
    table = _table()
    name = re.sub(r"^(\w+:)?(ALE/)?|(NoFrameskip|Deterministic)?-v\d+$", "", game)
    for known, scores in table.items():
        if known.replace("_", "") == name.replace("_", "").casefold():
            return dict(scores)
    warn(
        f"{game} is not among the {len(table)} Atari games, so its normalised scores are nan."
        f"{nearest(name, table)} For other tasks, give baselines of your own."
    )
    return dict.fromkeys(("random", *_LABELS), math.nan)


@functools.cache
def _table() -> dict[str, dict[str, float]]:
    text = (importlib.resources.files(__package__) / "atari-scores.csv").read_text("utf-8")
    return {
        row["game"]: {name: float(row[name] or "nan") for name in ("random", *_LABELS)}
        for row in csv.DictReader(text.splitlines())
    }
