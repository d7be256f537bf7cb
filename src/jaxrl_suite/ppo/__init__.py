"""Proximal policy optimisation (Schulman et al. 2017).

The plain algorithm is in two files: `trainer` collects and has the losses, and `learner` computes
the advantages and runs the epochs. DNA, TVF, RND and the changes to rewards are each a `Part`.
"""

from jaxrl_suite.ppo.batch import Batch, Outputs
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.trainer import PPO

__all__ = ["PPO", "Batch", "Outputs", "PPOConfig"]
