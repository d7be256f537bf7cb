"""The worker's process: it builds simulators and does what the parent asks, until that leaves."""

import contextlib
import io
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl_suite.envs.simulators import names, wire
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
_FOLLOW_SECONDS = 0.25
_CLOSE_SECONDS = 2.0


class _Service:
    """The requests that a worker answers, a method for each."""

    def __init__(self) -> None:
        self.title = ""
        self.simulator: Simulator
        self._stepper: Stepper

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


class _Forgiving(io.FileIO):
    """A simulator must not fail because nobody reads what it prints."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def serve(descriptor: int, parent: int) -> None:
    """Answer the parent's requests for as long as it keeps the line open."""
    raw = _Forgiving(sys.stderr.fileno(), "w", closefd=False)
    sys.stdout = sys.stderr = io.TextIOWrapper(raw, errors="backslashreplace", write_through=True)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    line, service = socket.socket(fileno=descriptor), _Service()
    line.setblocking(True)
    line.set_inheritable(False)
    with contextlib.suppress(EOFError, OSError):
        while True:
            request, *args = wire.receive(line) or ("step",)
            line.sendall(wire.pack(_answer(service, request, args)))
    with contextlib.suppress(Exception):  # There may be no simulator, or a broken one.
        service.simulator.close()
    if os.getppid() != parent:
        os.killpg(0, signal.SIGKILL)


def _answer(service: _Service, request: str, args: list[Any]) -> Any:
    try:
        return getattr(service, request)(*args)
    except (InputError, RunError) as error:
        return (InputError if isinstance(error, InputError) else RunError)(str(error))
    except Exception as error:
        try:
            with as_input_error(f"The simulator {service.title}"):
                raise error
        except InputError as worded:  # It points at the user's line.
            return RunError(str(worded))


def _build(recipe: Recipe, count: int, renders: bool) -> Simulator:
    return _FAMILIES[recipe.family](recipe, count, renders)


def _follow(parent: int) -> None:
    """End this process and its children after the parent, even in the middle of a step."""
    while os.getppid() == parent:
        time.sleep(_FOLLOW_SECONDS)
    time.sleep(_CLOSE_SECONDS)
    os.killpg(0, signal.SIGKILL)
