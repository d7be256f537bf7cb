# Acrobot-v1: swing a two-link arm up (return of -90 or more)
trainer: ppo
env: Acrobot-v1
total_steps: 400_000
num_envs: 16
rollout_steps: 128
minibatch_size: 128
learning_rate: 1e-3
anneal_learning_rate: true
entropy_bonus: 0
normalize_observations: true
normalize_rewards: true
log_interval: 10_000
