# CartPole-v1 with a truncated value function for each of 16 horizons (return of 475 or more)
trainer: ppo
env: CartPole-v1
total_steps: 200_000
num_envs: 8
rollout_steps: 64
minibatch_size: 128
architecture: dual
learning_rate: 1e-3
anneal_learning_rate: true
normalize_observations: true
normalize_rewards: true
tvf:
  enabled: true
  value_heads: 16
  max_horizon: 500
log_interval: 5_000
