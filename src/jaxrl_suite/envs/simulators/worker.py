"""What a simulators' worker does: it builds simulators, and steps them as the parent asks."""

import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl_suite.envs.simulators import names
from jaxrl_suite.envs.simulators.atari import AtariCopies
from jaxrl_suite.envs.simulators.buffers import map_buffers
from jaxrl_suite.envs.simulators.envpools import MujocoCopies, ProcgenCopies
from jaxrl_suite.envs.simulators.frames import Composer
from jaxrl_suite.envs.simulators.gym import GymnasiumCopies
from jaxrl_suite.envs.simulators.recipe import Description, Recipe
from jaxrl_suite.envs.simulators.simulator import Simulator
from jaxrl_suite.envs.simulators.spaces import plain_actions
from jaxrl_suite.envs.simulators.stepper import Stepper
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
        self.simulator: Simulator
        self._stepper: Stepper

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
        self.simulator.close()

    def describe(self, title: str, pickled: bytes) -> Description:
        self.title = title
        with as_input_error(f"Building env={title}"):
            recipe = pickle.loads(pickled)
            self.simulator = simulator = _build(recipe, 1, renders=False)
            actions = plain_actions(simulator.action_space, title)
            composer = Composer(recipe, simulator)
        notes = simulator.notes + composer.notes
        return Description(composer.space, actions, simulator.time_limit, simulator.label, notes)

    def open(
        self,
        title: str,
        pickled: bytes,
        description: Description,
        memory: int,
        count: int,
        rows: slice,
        renders: bool,
    ) -> None:
        self.title = title
        recipe = pickle.loads(pickled)
        buffers = map_buffers(memory, description, count, rows)
        os.close(memory)
        self.simulator = _build(recipe, len(buffers.actions), renders)
        self._stepper = Stepper(recipe, self.simulator, buffers)

    def reset(self, seeds: Sequence[int]) -> None:
        self._stepper.reset(seeds)

    def restart(self, rows: Sequence[int]) -> None:
        self._stepper.restart(rows)

    def step(self) -> None:
        self._stepper.step()

    def render(self) -> np.ndarray:
        with as_input_error(f"Drawing env={self.title}"):
            image = np.asarray(self.simulator.render())
        if image.ndim != 3 or image.shape[-1] not in (3, 4) or image.dtype != np.uint8:
            raise InputError(
                f"env={self.title} draws no images. With render_mode='rgb_array', its render "
                "should return a uint8 array of shape (height, width, 3)."
            )
        return np.ascontiguousarray(image[..., :3])


service = _Service()


def _build(recipe: Recipe, count: int, renders: bool) -> Simulator:
    return _FAMILIES[recipe.family](recipe, count, renders)
