"""What a simulators' worker does: it builds simulators, and steps them as the parent asks."""

import os
import pickle
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxrl_suite.diagnostics.infos import task_metrics
from jaxrl_suite.envs.simulators import names
from jaxrl_suite.envs.simulators.atari import AtariCopies
from jaxrl_suite.envs.simulators.buffers import map_buffers
from jaxrl_suite.envs.simulators.envpools import MujocoCopies, ProcgenCopies
from jaxrl_suite.envs.simulators.frames import Composer
from jaxrl_suite.envs.simulators.gym import GymnasiumCopies
from jaxrl_suite.envs.simulators.masks import MaskReader
from jaxrl_suite.envs.simulators.recipe import Description, Recipe
from jaxrl_suite.envs.simulators.simulator import Outcome, Simulator
from jaxrl_suite.envs.simulators.spaces import choices_of, plain_actions
from jaxrl_suite.errors import InputError, RunError, as_input_error

_FAMILIES: dict[str, Callable[[Recipe, int, bool], Simulator]] = {
    names.GYMNASIUM: GymnasiumCopies,
    names.ATARI: AtariCopies,
    names.PROCGEN: ProcgenCopies,
    names.MUJOCO: MujocoCopies,
}


class _Service:
    """The requests that a worker answers, a method for each."""

    def __init__(self) -> None:
        self.title = ""

    def __call__(self, request: str, *args: Any) -> Any:
        """Return the answer to a request, or the error that the parent is to raise."""
        try:
            return getattr(self, request)(*args)
        except (InputError, RunError) as error:
            return (InputError if isinstance(error, InputError) else RunError)(str(error))
        except Exception as error:
            try:
                with as_input_error(f"The simulator {self.title}"):
                    raise error
            except InputError as worded:  # It points at the user's line.
                return RunError(str(worded))

    def close(self) -> None:
        self._simulator.close()

    def describe(self, title: str, pickled: bytes) -> Description:
        self.title = title
        with as_input_error(f"Building env={title}"):
            recipe = pickle.loads(pickled)
            self._simulator = simulator = _FAMILIES[recipe.family](recipe, 1, False)
            actions = plain_actions(simulator.action_space, title)
            composer = Composer(recipe, simulator)
            mask = simulator.find_mask() if isinstance(simulator, GymnasiumCopies) else None
        limit, notes = simulator.time_limit, simulator.notes + composer.notes
        return Description(composer.space, actions, limit, simulator.label, notes, mask)

    def open(
        self,
        title: str,
        pickled: bytes,
        description: Description,
        memory: int,
        count: int,
        masks: bool,
        rows: slice,
        renders: bool,
    ) -> None:
        self.title = title
        recipe = pickle.loads(pickled)
        self._actions, self._shared = map_buffers(memory, description, count, rows)
        os.close(memory)
        self._simulator = _FAMILIES[recipe.family](recipe, len(self._actions), renders)
        self._composer = Composer(recipe, self._simulator)
        self._time = np.zeros(len(self._actions), np.int64)
        self._read_mask = None
        if masks and recipe.family == names.GYMNASIUM and choices_of(description.action_space):
            self._read_mask = MaskReader(description.mask_source, description.action_space, title)

    def reset(self, seeds: Sequence[int]) -> None:
        """Seed every copy and start its first episode."""
        _seed_globals(seeds[0])
        self._time[:] = 0
        self._composer.write(self._shared.obs, self._simulator.reset(seeds), self._time, None)
        self._write_masks(range(len(seeds)))

    def restart(self, rows: Sequence[int]) -> None:
        """Start new episodes in `rows`."""
        for row in rows:
            self._begin(row, self._simulator.restart(row))

    def reseed(self, rows: Sequence[int], seeds: Sequence[int]) -> None:
        """Start the episode of each seed in its row."""
        for row, seed in zip(rows, seeds, strict=True):
            _seed_globals(seed)
            self._begin(row, self._simulator.reseed(row, seed))

    def _begin(self, row: int, frame: Any) -> None:
        self._time[row] = 0
        one = slice(row, row + 1)
        out = [leaf[one] for leaf in self._shared.obs]
        self._composer.write(out, [frame], self._time[one], None)
        self._write_masks([row])

    def step(self) -> dict[int, dict[str, float]]:
        """Step every copy, and reset those whose episode ends. Return their task metrics."""
        shared, outcome = self._shared, self._simulator.step(self._actions)
        self._info_of = outcome.info_of
        ended = self._write_step(slice(None), shared.obs, outcome).nonzero()[0].tolist()
        infos = self.infos(ended)  # Before a reset, which may clear the dictionary.
        if ended:
            for final, obs in zip(shared.final_obs, shared.obs, strict=True):
                final[ended] = obs[ended]
            self.restart(ended)
        self._write_next_masks(range(len(self._time)), ended)
        return infos

    def step_only(self, rows: Sequence[int]) -> dict[int, dict[str, float]]:
        """Step `rows`, and reset none. Return the task metrics of those whose episode ends."""
        if not rows:
            return {}
        shared, at = self._shared, np.array(rows)
        outcome = self._simulator.step(self._actions[at], rows)
        self._info_of = lambda row: outcome.info_of(rows.index(row))
        obs = [leaf[at] for leaf in shared.obs]
        ended = at[self._write_step(at, obs, outcome)].tolist()
        for leaf, written in zip(shared.obs, obs, strict=True):
            leaf[at] = written
        self._write_next_masks(rows, ended)
        return self.infos(ended)

    def _write_step(
        self, at: slice | np.ndarray, obs: list[np.ndarray], outcome: Outcome
    ) -> np.ndarray:
        """Write the step of the rows `at`, with its frames in `obs`. Mark which of them ended."""
        shared, limit = self._shared, self._simulator.time_limit
        self._time[at] += 1
        self._composer.write(obs, outcome.frames, self._time[at], self._actions[at])
        shared.reward[at] = np.ravel(outcome.reward)  # Some tasks pay arrays of one number.
        shared.terminated[at] = outcome.terminated
        shared.truncated[at] = outcome.truncated
        shared.life_lost[at] = outcome.life_lost
        if limit is not None:
            shared.truncated[at] |= self._time[at] >= limit
        return shared.terminated[at] | shared.truncated[at]

    def _write_next_masks(self, stepped: Sequence[int], ended: Sequence[int]) -> None:
        # Without a mask, one copy is enough to notice one that the reset did not give.
        rows = stepped[:1] if self._shared.mask is None else stepped
        self._write_masks(row for row in rows if row not in ended)

    def _write_masks(self, rows: Iterable[int]) -> None:
        """No action follows an episode's final observation, so its mask is never read."""
        simulator: Any = self._simulator
        for row in rows if self._read_mask else ():
            mask = simulator.mask(row, self._read_mask)
            if self._shared.mask is not None:
                self._shared.mask[row] = mask

    def infos(self, rows: Sequence[int]) -> dict[int, dict[str, float]]:
        """Return the task metrics of the last step in `rows`."""
        found = {row: task_metrics(self._info_of(row)) for row in rows}
        return {
            row: {name: float(x.item() if hasattr(x, "item") else x) for name, x in metrics.items()}
            for row, metrics in found.items()
        }

    def render(self) -> np.ndarray:
        with as_input_error(f"Drawing env={self.title}"):
            image = np.asarray(self._simulator.render())
        if image.ndim != 3 or image.shape[-1] not in (3, 4) or image.dtype != np.uint8:
            raise InputError(
                f"env={self.title} draws no images. With render_mode='rgb_array', its render "
                "should return a uint8 array of shape (height, width, 3)."
            )
        return np.ascontiguousarray(image[..., :3])


def _seed_globals(seed: int) -> None:
    """For simulators that draw from the global generators, against Gymnasium's advice."""
    random.seed(seed)
    np.random.seed(seed)


service = _Service()
