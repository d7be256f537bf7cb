"""The program of a trainer whose experience comes from simulators on the host."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxrl_suite.errors import InputError, RunError
from jaxrl_suite.run.program import Members, Program


class Unfinished(Exception):
    """An iteration was given up, and the one before is whole. Its cause, if any, is a failure."""


class SimulatorProgram(Program):
    """A chunk is one iteration: the trainer's host loop collects, and the devices update."""

    is_compiled = False
    _collect: Callable[[Members], Any]

    @contextlib.contextmanager
    def running(
        self, members: Members, seeds: Sequence[int], first: int, must_stop: Callable[[], bool]
    ) -> Iterator[None]:
        def check_stop() -> None:
            if must_stop():
                raise Unfinished

        loop = self.traced.trainer.host_loop
        assert loop is not None
        with contextlib.ExitStack() as stack:
            with giving_up_on_failure():
                opened = loop.open(
                    self.placement.spread, members.hyper, members.state, seeds, first
                )
                collect = stack.enter_context(opened)
            self._collect = lambda members: collect(members.hyper, members.state, check_stop)
            yield

    def advance(self, members: Members, first: int, count: int) -> tuple[Members, dict[str, Any]]:
        with giving_up_on_failure():
            experience = self.placement.scatter(self._collect(members))
        members, metrics = super().advance(members._replace(experience=(experience,)), first, count)
        return members._replace(experience=()), metrics


@contextlib.contextmanager
def giving_up_on_failure() -> Iterator[None]:
    """Let the runner save the last whole iteration before it reports a failure."""
    try:
        yield
    except (InputError, RunError) as error:
        raise Unfinished from error
