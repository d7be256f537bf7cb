"""The program of a trainer whose experience comes from simulators on the host."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from jaxrl_suite.errors import RunError, SimulatorError
from jaxrl_suite.run.program import Members, Program
from jaxrl_suite.trainer import Collect


class HostedProgram(Program):
    """A chunk is one iteration: the trainer's host loop collects, and the devices update."""

    _collect: Collect

    @contextlib.contextmanager
    def running(self, members: Members, seeds: Sequence[int], first: int) -> Iterator[None]:
        loop = self.traced.trainer.host_loop
        assert loop is not None
        with contextlib.ExitStack() as stack:
            with _blaming_the_simulator():
                opened = loop.open(
                    self.placement.spread, members.hyper, members.state, seeds, first
                )
                self._collect = stack.enter_context(opened)
            yield

    def advance(self, members: Members, first: int, count: int) -> tuple[Members, dict[str, Any]]:
        with _blaming_the_simulator():
            experience = self.placement.scatter(self._collect(members.hyper, members.state))
        members, metrics = super().advance(members._replace(given=(experience,)), first, count)
        return members._replace(given=()), metrics


@contextlib.contextmanager
def _blaming_the_simulator() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise SimulatorError(str(error)) from error
