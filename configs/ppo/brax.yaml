# Brax's hopper, on the spring backend (return of 500 or more)
trainer: ppo
env: brax:hopper
env_kwargs:
  backend: spring
total_steps: 2_000_000
num_envs: 64
rollout_steps: 64
epochs: 10
minibatch_size: 256
learning_rate: 1e-3
anneal_learning_rate: true
entropy_bonus: 0
log_std_init: -0.5
normalize_observations: true
normalize_rewards: true
log_interval: 81_920
