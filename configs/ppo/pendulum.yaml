# Pendulum-v1: swing up and hold, with a Gaussian policy (return of -200 or more)
trainer: ppo
env: Pendulum-v1
total_steps: 300_000
num_envs: 16
rollout_steps: 128
epochs: 8
minibatch_size: 128
gamma: 0.95
learning_rate: 1e-3
anneal_learning_rate: true
entropy_bonus: 0
normalize_observations: true
normalize_rewards: true
log_interval: 10_000
