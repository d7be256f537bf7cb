"""Refusing a sweep over a field that changes nothing.

The answer is read from the traced programs, so it holds for any trainer and any environment,
without a list of which field matters when.
"""

from collections.abc import Sequence

from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import about
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.run.traced import TracedTrainer


def check_effects(sweep: Sweep, groups: Sequence[tuple[list[int], TracedTrainer]]) -> None:
    """Raise if, for some swept key, every value trains alike at every setting of the others."""
    if not sweep.keys:
        return
    seeds = sweep.settings.seeds
    behaviours: dict[int, object] = {}
    for members, traced in groups:
        program = traced.fingerprint() if len(groups) > 1 else None
        reads = sorted(traced.reads)
        for member in members[::seeds]:
            hyper = sweep.point_of(member).hyper
            behaviours[member // seeds] = (program, [hyper[key].tobytes() for key in reads])

    stride = len(sweep.points)
    for key, items in sweep.request.sweep.items():
        stride //= len(items)
        firsts = {point: point - point // stride % len(items) * stride for point in behaviours}
        if len(items) > 1 and all(behaviours[p] == behaviours[firsts[p]] for p in behaviours):
            hint = about(key, sweep.trainer.Config.field_of(key))
            raise InputError(
                f"Sweeping {key} has no effect with this config: every value would train the same "
                f"way. Drop the sweep, or turn on what reads it.{hint}"
            )
