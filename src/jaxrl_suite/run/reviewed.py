"""The program of a trainer whose members are looked at on the host after some iterations."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_suite.run.program import Members, Program
from jaxrl_suite.run.simulator_program import giving_up_on_failure


class ReviewedProgram(Program):
    """A chunk is one iteration. If its review fails, the iteration before is still whole."""

    is_compiled = False

    def running(
        self, members: Members, seeds: Sequence[int], first: int, must_stop: Callable[[], bool]
    ) -> contextlib.AbstractContextManager[None]:
        self._real = len(seeds)  # The other places are padding.
        return contextlib.nullcontext()

    def advance(self, members: Members, first: int, count: int) -> tuple[Members, dict[str, Any]]:
        review = self.traced.trainer.review
        assert review is not None
        if not review.is_due(first):
            return super().advance(members, first, count)
        members, metrics = super().advance(jax.tree.map(jnp.copy, members), first, count)
        state, metrics = jax.device_get(members.state), jax.tree.map(np.array, metrics)
        states = [jax.tree.map(lambda x, at=at: x[at], state) for at in range(self.placement.size)]
        for at in np.flatnonzero(members.alive[: self._real]):
            with giving_up_on_failure():
                states[at], changed = review(states[at], first)
            for name, metric in changed.items():
                for column, value in zip(metrics[name], metric, strict=True):
                    column[at] = value
        stacked = jax.tree.map(lambda *each: jnp.stack(each), *states)
        return members._replace(state=self.placement.scatter(stacked)), metrics
