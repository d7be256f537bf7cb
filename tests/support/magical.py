"""Files in MAGICAL's format, made up."""

import collections
import gzip
import pickle
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np

MODULE = "milbench.baselines.saved_trajectories"
Trajectory = collections.namedtuple("MILBenchTrajectory", "acts obs rews infos", module=MODULE)


def observations(count, seed=0):
    """Noise that repeats every 16 rows and so compresses, with a different frame each time."""
    tiles = np.random.default_rng(seed).integers(0, 256, (count, 2, 16, 384, 3), np.uint8)
    frames = np.tile(tiles, (24, 1, 1))
    return [collections.OrderedDict(allo=allo, ego=ego) for allo, ego in frames]


def pickled(steps=1, obs=None, acts=None, **fields):
    obs = observations(steps + 1) if obs is None else obs
    acts = np.arange(steps) % 18 if acts is None else acts
    trajectory = Trajectory(acts, obs, [0.0] * steps, [{"eval_score": 0.0}] * steps)
    contents = {"env_name": "MakeLine-Demo-v0", "score": 0.75, "trajectory": trajectory} | fields
    module = types.SimpleNamespace(MILBenchTrajectory=Trajectory)
    names = ("milbench", "milbench.baselines", MODULE)
    with mock.patch.dict(sys.modules, dict.fromkeys(names, module)):
        return pickle.dumps(contents, protocol=4)


def write(path, data):
    Path(path).write_bytes(gzip.compress(data, 1))
    return str(path)
