"""PPO with a KL penalty: jaxrl train ppo/cartpole trainer=examples/kl_penalty.py:KLPenalty"""

from jaxrl_suite import fields
from jaxrl_suite.ppo import PPO


class KLPenalty(PPO):
    """Adds kl_weight · KL(old ‖ new) to the policy's loss."""

    class Config(PPO.Config):
        kl_weight: float = fields.hyper(0.1, "Weight of the KL penalty.", ge=0)

    def policy_loss(self, hyper, batch, new):
        loss, stats = super().policy_loss(hyper, batch, new)
        kl = batch.old_policy.kl(new.policy).mean()
        return loss + hyper["kl_weight"] * kl, {**stats, "klPenalty": kl}
