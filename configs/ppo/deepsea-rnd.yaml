# DeepSea with RND: one path in 65,536 is rewarded (return of 0.9 or more)
trainer: ppo
env: DeepSea-bsuite
env_kwargs:
  size: 16
total_steps: 200_000
num_envs: 16
rollout_steps: 32
minibatch_size: 128
architecture: single
widths: [64]
activation: relu
learning_rate: 3e-4
entropy_bonus: 0.05
normalize_observations: true
rnd:
  enabled: true
  scale: 1
  features: 32
rnd_opt:
  learning_rate: 5e-3
log_interval: 10_000
