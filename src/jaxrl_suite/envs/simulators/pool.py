"""Many copies of a host simulator, stepped as one batch."""

import itertools
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Integer, Shaped, UInt8

from jaxrl_suite import references
from jaxrl_suite.cores import usable_cores
from jaxrl_suite.diagnostics.infos import MOST_METRICS, too_many
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.simulators.names import GYMNASIUM, check_installed
from jaxrl_suite.envs.simulators.recipe import Description, Step
from jaxrl_suite.errors import RunError, as_input_error
from jaxrl_suite.extras import need
from jaxrl_suite.io.workers import Worker, WorkerHung, WorkerLost, end_workers

_SERVICE = "jaxrl_suite.envs.simulators.worker:service"
_START_SECONDS = 60.0
"""Added to the time-out while a worker imports its packages."""
_BUILD_SECONDS = 1.0
"""Added to it for each copy that is built or seeded."""

Infos = dict[str, Float[np.ndarray, " count"]]

_described: dict[tuple[bytes, str | None], Description] = {}


class Pool:
    """Workers and the memory that they share. It closes itself after any failure of theirs.

    The arrays that it returns are read-only. With `renders`, the first copy can be drawn. With
    `masks`, it reads the simulator's action mask, if that has one.

    Attributes:
        count: The number of copies.
        pids: The workers' process ids.
        infos: The task metrics of the episodes that the last step ended. Other rows are NaN.
        mask: The choices that each copy now allows, or None.
    """

    def __init__(
        self,
        env: Any,
        env_kwargs: Mapping[str, Any],
        config: SimulatorConfig,
        count: int,
        renders: bool = False,
        masks: bool = False,
    ) -> None:
        description = describe(env, env_kwargs, config)
        self.description = description = (
            description if masks else description._replace(mask_source=None)
        )
        from jaxrl_suite.envs.simulators import buffers, spaces  # `describe` found Gymnasium.

        title, recipe = references.label(env), _pickled_recipe(env, env_kwargs, config)
        self.count, self._title, self._timeout = count, title, config.timeout_seconds
        size = min(count, config.workers or usable_cores())
        edges = [count * index // size for index in range(size + 1)]
        self._rows = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._build_timeout = self._timeout + _BUILD_SECONDS * (count - edges[-2])
        self._workers: list[Worker] = []
        self.infos: Infos = {}
        self._info_places: dict[str, int] = {}
        self._end = weakref.finalize(self, _end, self._workers, os.getpid())
        memory = buffers.new_memory()
        try:
            self._actions, shared = buffers.map_buffers(memory, description, count, slice(None))
            self._workers.extend(Worker(_SERVICE, [memory]) for _ in self._rows)
        except OSError as error:
            self.close()
            raise RunError(
                f"Starting {count} copies of {title} in {size} workers failed: {error}. Use "
                "fewer environments, or lower simulator.workers."
            ) from error
        finally:
            os.close(memory)
        self.pids = tuple(worker.pid for worker in self._workers)
        flags = (shared.terminated, shared.truncated, shared.life_lost)
        for array in (shared.reward, *flags, *shared.obs, *shared.final_obs):
            array.flags.writeable = False
        obs, final_obs = (
            spaces.nest(description.observation_space, iter(leaves))
            for leaves in (shared.obs, shared.final_obs)
        )
        self._step = shared._replace(obs=obs, final_obs=final_obs)
        self.mask = shared.mask
        opening = ("open", title, recipe, description, memory, count, masks)
        requests = [(*opening, rows, renders and rows.start == 0) for rows in self._rows]
        self._call(requests, self._build_timeout + _START_SECONDS)

    def reset(self, seeds: Integer[np.ndarray, " count"]) -> Any:
        """Seed each copy, from 0 to 2**32 - 1, and return the first observations."""
        self._call([("reset", seeds[rows].tolist()) for rows in self._rows], self._build_timeout)
        return self._step.obs

    def restart(self, mask: Bool[np.ndarray, " count"]) -> Any:
        """Start new episodes where `mask` is true, and return every copy's observation."""
        requests = [("restart", np.flatnonzero(mask[rows]).tolist()) for rows in self._rows]
        self._call(requests, self._build_timeout)
        return self._step.obs

    def reseed(self, mask: Bool[np.ndarray, " count"], seeds: Integer[np.ndarray, " count"]) -> Any:
        """Start their seeds' episodes where `mask` is true, and return every copy's observation."""
        requests = [
            ("reseed", np.flatnonzero(mask[rows]).tolist(), seeds[rows][mask[rows]].tolist())
            for rows in self._rows
        ]
        self._call(requests, self._build_timeout)
        return self._step.obs

    def step(
        self,
        actions: Shaped[np.ndarray, "count ..."],
        only: Bool[np.ndarray, " count"] | None = None,
    ) -> Step:
        """Step every copy. One whose episode ends starts the next at once.

        With `only`, step just those copies, which `reseed` has started. One whose episode ends then
        stays at its last observation, and the rows of the other copies are stale.
        """
        self._actions[...] = actions
        requests = [
            ("step",) if only is None else ("step_only", np.flatnonzero(only[rows]).tolist())
            for rows in self._rows
        ]
        self.infos = self._joined(self._call(requests, self._timeout))
        return self._step

    def open_infos(self, mask: Bool[np.ndarray, " count"]) -> Infos:
        """Return the last step's task metrics where `mask` is true, in episodes that go on."""
        requests = [("infos", np.flatnonzero(mask[rows]).tolist()) for rows in self._rows]
        return self._joined(self._call(requests, self._timeout))

    def render(self) -> UInt8[np.ndarray, "height width 3"]:
        """Draw the first copy."""
        return self._call([("render",)], self._timeout + _START_SECONDS)[0]

    def close(self) -> None:
        """End the workers. Arrays that were returned stay readable."""
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _joined(self, answers: Sequence[Mapping[int, Mapping[str, float]]]) -> Infos:
        infos: Infos = {}
        for rows, answer in zip(self._rows, answers, strict=True):
            for row, metrics in answer.items():
                for name, value in metrics.items():
                    if not self._has_room_for(name):
                        continue
                    if name not in infos:
                        infos[name] = np.full(len(self._actions), np.nan)
                    infos[name][rows.start + row] = value
        return infos

    def _has_room_for(self, name: str) -> bool:
        places = self._info_places
        if name not in places and len(places) <= MOST_METRICS:
            if len(places) == MOST_METRICS:
                warn(too_many(name))
            places[name] = len(places)
        return places.get(name, MOST_METRICS) < MOST_METRICS

    def _call(self, requests: Sequence[Any], patience: float) -> list[Any]:
        """Ask the first workers, one for each request."""
        if not self._end.alive:
            raise RunError(f"The simulators of {self._title} are closed. Open a new pool.")
        try:
            return _exchange(self._title, self._workers[: len(requests)], requests, patience)
        except BaseException:  # Answers may be outstanding, so no later call could be trusted.
            self.close()
            raise


def describe(env: Any, env_kwargs: Mapping[str, Any], config: SimulatorConfig) -> Description:
    """Check a simulator's config and return its spaces. The first call builds it, in a worker."""
    title, recipe = references.label(env), _pickled_recipe(env, env_kwargs, config)
    key = recipe, references.source_hash(env) if isinstance(env, str) else None
    if key not in _described:
        workers, patience = [Worker(_SERVICE)], config.timeout_seconds + _START_SECONDS
        try:
            [_described[key]] = _exchange(title, workers, [("describe", title, recipe)], patience)
        finally:
            end_workers(workers)
    return _described[key]


def _exchange(
    title: str, workers: Sequence[Worker], requests: Sequence[Any], patience: float
) -> list[Any]:
    """Send each worker its request, then collect the answers. One that is an error is raised."""
    for worker, request in zip(workers, requests, strict=True):
        worker.ask(request, patience)
    answers = []
    try:
        for worker in workers:
            answers.append(answer := worker.answer())
            if isinstance(answer, Exception):
                raise answer
    except WorkerHung:
        raise RunError(
            f"The simulator {title} did not answer within {patience:g} s, so it was ended. If it "
            "is only slow, raise simulator.timeout_seconds."
        ) from None
    except WorkerLost as loss:
        raise RunError(f"The simulator {title} died: its process {loss}.") from None
    return answers


def _pickled_recipe(env: Any, env_kwargs: Mapping[str, Any], config: SimulatorConfig) -> bytes:
    """Pickle by value what a user's script defines or registers, since no worker runs it."""
    recipe = config.recipe(env, env_kwargs)
    check_installed(recipe.family, recipe.title)
    if recipe.family == GYMNASIUM and recipe.name:
        gymnasium = need("gymnasium", "gymnasium", f"env={recipe.title}")
        recipe.source = gymnasium.registry.get(recipe.name)
    with as_input_error(f"Sending env={recipe.title} to its workers"):
        return bytes(need("cloudpickle", "gymnasium", f"env={recipe.title}").dumps(recipe))


def _end(workers: Sequence[Worker], owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves them to its parent.
        end_workers(workers)
