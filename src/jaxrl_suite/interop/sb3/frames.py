"""Stacked frames. `VecFrameStack` and Gymnasium put the newest last, and our simulators first."""

import numpy as np

from jaxrl_suite.interop.sb3.networks import Networks, Tower
from jaxrl_suite.interop.sb3.normalizer import Normalizer


def newest_first(
    networks: Networks, normalizer: Normalizer, channels: int, frames: int
) -> tuple[Networks, Normalizer]:
    """Reverse the frames that the first layers and the statistics expect."""
    order = np.arange(channels).reshape(frames, -1)[::-1].ravel()

    def reordered(tower: Tower) -> Tower:
        kernel = tower[0].kernel
        by_channel = kernel.reshape(-1, channels, kernel.shape[-1])
        return [tower[0]._replace(kernel=by_channel[:, order].reshape(kernel.shape)), *tower[1:]]

    actor, critic = reordered(networks.actor), networks.critic and reordered(networks.critic)
    if (statistics := normalizer.obs) is not None:
        statistics = statistics._replace(
            mean=statistics.mean[..., order], var=statistics.var[..., order]
        )
    return networks._replace(actor=actor, critic=critic), normalizer._replace(obs=statistics)
