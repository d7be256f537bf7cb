# MinAtar Breakout (return of 25 or more)
trainer: ppo
env: Breakout-MinAtar
total_steps: 4_000_000
num_envs: 64
rollout_steps: 128
epochs: 2
minibatch_size: 512
architecture: single
widths: [128, 128]
activation: relu
learning_rate: 3e-3
anneal_learning_rate: true
entropy_bonus: 0.1  # With less, many seeds stall at a return of 7 or 11.
anneal_entropy_bonus: true
normalize_rewards: true
log_interval: 200_000
