"""MAGICAL's demonstrations: gzipped pickles of one episode each, read without running them."""

import gzip
import math
import pickle
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_suite.demos.demo_set import DemoSet, Episode
from jaxrl_suite.demos.preprocessors import CAMERAS, shrink, stacks_of
from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.io.limits import Refusal, require
from jaxrl_suite.io.packed import GZIP, gzip_sizes
from jaxrl_suite.torch_io.allowed import ARRAYS, Unsupported
from jaxrl_suite.torch_io.limits import Allowance
from jaxrl_suite.torch_io.reader import explaining, refuse_failed_download
from jaxrl_suite.torch_io.unpickler import Unpickler

MAX_BYTES = 512 * 2**20
"""What a file may unzip to. The largest that is published takes 213 MB."""

_ACTIONS = 18
_FRAME = (384, 384, 3)
_MAX_INSTRUCTIONS = 500_000  # A step takes about 60.
_GIVE = "Give a file of MAGICAL's, or save the episode as .npz."


class _Trajectory(NamedTuple):
    acts: Any
    obs: Any
    rews: Any
    infos: Any


_CLASSES = (
    "milbench.baselines.saved_trajectories.MILBenchTrajectory",
    "imitation.util.rollout.Trajectory",
)
_ALLOWED = ARRAYS._replace(functions={**ARRAYS.functions, **dict.fromkeys(_CLASSES, _Trajectory)})


def read_magical(path: Path, preprocessor: str) -> DemoSet:
    """Read and shrink one file. Its rewards are all 0, so its score becomes the last one."""
    with explaining(str(path)):
        name, score, actions, observations = _contents(_unpickle(path))
        cameras = CAMERAS[preprocessor]
        frames = np.stack([shrink(_frame(obs, view)) for view in cameras for obs in observations])
    rewards = np.zeros(len(actions), np.float32)
    rewards[-1] = score
    episode = Episode(frames, stacks_of(preprocessor, len(observations)), actions, rewards, False)
    return DemoSet(str(path), name, [episode], Actions(True, _ACTIONS, ()), None, preprocessor)


def _unpickle(path: Path) -> Any:
    with path.open("rb") as raw:
        refuse_failed_download(start := raw.read(1024), "a MAGICAL file")
        if not start.startswith(GZIP):
            raise Refusal(f"is not gzipped. {_GIVE}")
        raw.seek(0)
        if any(size > MAX_BYTES for _, size in gzip_sizes(raw)):
            raise Refusal(f"unzips to more than the limit of {MAX_BYTES // 2**20} MiB. {_GIVE}")
        with gzip.GzipFile(fileobj=raw) as file:
            if file.peek(1)[:1] != pickle.PROTO:
                raise Refusal(f"holds no pickle. {_GIVE}")
            reader = Unpickler(_no_storage, Allowance(0), False, _ALLOWED, _MAX_INSTRUCTIONS)
            try:
                return reader.load(file)  # type: ignore[arg-type]
            except Unsupported as error:
                raise Refusal(
                    f"holds {error}, which is not on the allow-list for MAGICAL's files. Nothing "
                    f"in it was run. {_GIVE}"
                ) from None


def _no_storage(reference: Any) -> None:
    require(False, "its pickle refers to something outside it")


def _contents(found: Any) -> tuple[str, float, np.ndarray, list[Any]]:
    """Return the task's name, the score, the actions and the observations."""
    is_whole = isinstance(found, dict) and {"env_name", "score", "trajectory"} <= found.keys()
    _expect(is_whole, "it is not a dict of env_name, score and trajectory")
    name, score, trajectory = found["env_name"], found["score"], found["trajectory"]
    _expect(isinstance(name, str) and re.fullmatch(r"[\w.-]{1,200}", name), "env_name is no name")
    _expect(isinstance(score, int | float) and 0 <= score <= 1, "its score is not from 0 to 1")
    _expect(isinstance(trajectory, _Trajectory), "its trajectory is not a MILBenchTrajectory")
    actions, observations = trajectory.acts, trajectory.obs
    is_array = isinstance(actions, np.ndarray) and actions.dtype.kind in "iu"
    _expect(is_array and actions.ndim == 1, "its actions are not a row of whole numbers")
    _expect(len(actions), "it has no steps")
    _expect(
        0 <= actions.min() <= actions.max() < _ACTIONS,
        f"its actions run from {actions.min()} to {actions.max()}, not within 0 to {_ACTIONS - 1}",
    )
    _expect(isinstance(observations, list), "its observations are not a list")
    _expect(
        len(observations) == len(actions) + 1,
        f"its {len(actions)} actions have {len(observations)} observations, not one more",
    )
    # A pickle can name one frame many times, at a few bytes each.
    _expect(
        2 * math.prod(_FRAME) * len(observations) <= MAX_BYTES,
        f"its frames would take more than the limit of {MAX_BYTES // 2**20} MiB",
    )
    return name, score, actions.astype(np.int32), observations


def _frame(obs: Any, camera: str) -> np.ndarray:
    frame: Any = obs.get(camera) if isinstance(obs, dict) else None
    _expect(isinstance(frame, np.ndarray), f"an observation has no {camera!r} frame")
    _expect(
        (frame.dtype, frame.shape) == (np.uint8, _FRAME),
        f"a frame is {frame.dtype}{list(frame.shape)}, not uint8{list(_FRAME)}",
    )
    return frame


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refusal(f"is not a MAGICAL demonstration: {otherwise}. {_GIVE}")
