# Pendulum-v1 by planning with a model that it learns as it acts (return of -200 or more)
trainer: ensemble
env: Pendulum-v1
data: online
total_steps: 2000
ensemble_size: 3
widths: [32, 32]
activation: silu
batch_size: 64
learning_rate: 3e-3
bootstrap: true
online:
  rollout_steps: 100
  updates: 500
  horizon: 15
  rollouts: 100
  sigma: 2
  episode_window: 3
eval_episodes: 50
