"""Gymnasium environments whose every step is known. Workers import this file, so it has no JAX."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

FILE = str(Path(__file__).resolve())


class Scripted(gymnasium.Env):
    """Observes [seed % 1000, episode, step, last action or -1], and pays the step's number.

    Even episodes terminate after `terminate_at` steps, and odd ones are truncated after
    `truncate_at`. Seeding it starts episode 0.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, terminate_at=3, truncate_at=5, continuous=False, render_mode=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)
        self.render_mode = render_mode
        self.lengths = terminate_at, truncate_at
        self.obs = np.zeros(4, np.float32)  # One array throughout, as some simulators have.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        origin = (self.obs[0], self.obs[1] + 1) if seed is None else (seed % 1000, 0)
        self.obs[:] = *origin, 0, -1
        return self.obs, {}

    def step(self, action):
        self.obs[2:] = self.obs[2] + 1, np.ravel(action)[0]
        is_odd, step = int(self.obs[1]) % 2, int(self.obs[2])
        has_ended = step >= self.lengths[is_odd]
        return self.obs, float(step), has_ended and not is_odd, has_ended and bool(is_odd), {}

    def render(self):
        return np.full((16, 32, 3), self.obs[2], np.uint8) if self.render_mode else None


class Chatty(Scripted):
    """Is slow, and prints at every step."""

    def step(self, action):
        print("step")
        time.sleep(0.01)
        return super().step(action)


class NextStep(SyncVectorEnv):
    """`Scripted`, as a vector environment that resets on the step after an end."""

    mode = AutoresetMode.NEXT_STEP

    def __init__(self, num_envs, **kwargs):
        def make():
            env = Scripted(**kwargs)
            env.metadata = dict(env.metadata)  # SyncVectorEnv writes its mode there.
            return gymnasium.wrappers.TransformObservation(env, np.copy, env.observation_space)

        super().__init__([make] * num_envs, autoreset_mode=self.mode)


class SameStep(NextStep):
    """The same, resetting in the step that ends an episode."""

    mode = AutoresetMode.SAME_STEP


class NoReset(NextStep):
    """The same, resetting only when told to."""

    mode = AutoresetMode.DISABLED


class Dying(Scripted):
    """Fails at its step number `at`, counted over all episodes, or when it is built if that is 0.

    `how` is raise, exit, segfault, kill, hang or misshape. With `only_if`, it fails only while
    that file exists.
    """

    def __init__(self, how="raise", at=3, only_if=None, **kwargs):
        super().__init__(**kwargs)
        self.how, self.left, self.only_if = how, at, only_if
        self.fail_if_due()

    def step(self, action):
        self.left -= 1
        is_due = self.fail_if_due()
        obs, *rest = super().step(action)
        return obs[:3] if is_due else obs, *rest

    def fail_if_due(self):
        if self.left > 0 or (self.only_if and not Path(self.only_if).exists()):
            return False
        if self.how == "misshape":
            return True
        if self.how == "exit":
            sys.exit(3)
        if self.how == "segfault":
            ctypes.string_at(0)
        if self.how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.how == "hang":
            time.sleep(3600)
        raise ValueError("the reactor melted")


class Counting(gymnasium.Env):
    """Counts its steps from `first`, past the end of its space. It pays 1, and never ends."""

    action_space = spaces.Discrete(2)

    def __init__(self, first=0, size=3):
        self.observation_space, self.first = spaces.Discrete(size), first

    def reset(self, *, seed=None, options=None):
        self.count = self.first
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, False, False, {}


class Echo(gymnasium.Env):
    """Pays for repeating a cue from 4 to 6, shown alone or in a dictionary with mixed keys."""

    action_space = spaces.Discrete(3, start=4)

    def __init__(self, nested=False, api_key=None):
        self.observation_space, self.nested = spaces.Discrete(3, start=4), nested
        if nested:
            pair = spaces.Tuple([spaces.Box(0, 255, (1, 2), np.uint8), self.observation_space])
            self.observation_space = spaces.Dict({'a "b"': pair, 7: spaces.Box(-1, 1, ())})

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(int(self.np_random.integers(2**31)) if seed is None else seed)
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        cue = self.obs['a "b"'][1] if self.nested else self.obs
        return self.obs, float(action == cue), True, False, {}


class Dial(gymnasium.Env):
    """Pays minus the distance from 70% of the way through its bounds, as a share of them."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(np.array([20, 0, 0]), np.array([30, 1000, 0.001]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        space = self.action_space
        assert space.contains(action)
        assert action.dtype == space.dtype
        share = (action - space.low) / (space.high - space.low)
        return np.ones(1, np.float32), -np.abs(share - 0.7).mean(), True, False, {}


class Spaced(gymnasium.Env):
    """Has the given spaces. It observes seeded samples, or `obs`, and pays its action's sum."""

    def __init__(self, observations=None, actions=None, obs=None):
        self.observation_space = spaces.Discrete(2) if observations is None else observations
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.obs = obs

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observe(), np.sum(action), False, False, {}

    def observe(self):
        return self.observation_space.sample() if self.obs is None else self.obs


class Seeking(gymnasium.Env):
    """Pays for actions near a target that it shows. The seed draws the target and 1 to 5 steps.

    With `log`, it appends each reset's seed and each step to that file. `fault` spoils its seeding,
    or makes high actions pay NaN.
    """

    action_space = spaces.Box(20, 30, (1,))
    observation_space = spaces.Dict(target=spaces.Box(-1, 1, (1,)), left=spaces.Discrete(6))

    def __init__(self, log=None, fault=None, render_mode=None):
        self.log, self.fault, self.episodes = log, fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed={"ignores": None, "constant": 0}.get(self.fault, seed))
        self._note(seed)
        self.episodes += 1
        self.target, self.length = self.np_random.uniform(-1, 1), self.np_random.integers(1, 6)
        if self.fault == "global":
            self.target = np.random.uniform(-1, 1)
        if self.fault == "remembers" or (self.fault == "drifts" and self.episodes > 20):
            self.target /= self.episodes
        self.left = self.length
        return self._obs(), {}

    def step(self, action):
        assert self.left
        assert self.action_space.contains(action)
        self._note("step")
        self.left -= 1
        miss = abs(float(action[0]) - 25 - 4 * self.target) / 10
        reward = np.nan if self.fault == "nan" and action[0] > 25 else (1 - miss) / self.length
        return self._obs(), reward, not self.left, False, {"miss": miss}

    def render(self):
        return np.full((16, 16, 3), 40 * self.left, np.uint8)

    def _obs(self):
        return {"target": np.float32([self.target]), "left": self.left}

    def _note(self, word):
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(f"{word}\n")


class Informative(Scripted):
    """Its `info` holds the step, a success at odd episodes' ends alone, and much that is no metric.

    It keeps one dictionary, which a reset clears.
    """

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.info = {}

    def reset(self, *, seed=None, options=None):
        self.info.clear()
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        self.info |= {"at": {"step": int(reward)}, "obs": obs, "text": "a", "total_steps": 1}
        if truncated:
            self.info["is_success"] = np.bool(obs[1] == 1)
        return obs, reward, terminated, truncated, self.info


class InformativeVector(SyncVectorEnv):
    """The same, as a vector environment."""

    def __init__(self, num_envs, mode):
        def make():
            env = Informative()
            env.metadata = dict(env.metadata)
            return env

        super().__init__([make] * num_envs, autoreset_mode=AutoresetMode[mode])
