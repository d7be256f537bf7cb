# MountainCar-v0: rock out of the valley (return of -110 or more)
trainer: ppo
env: MountainCar-v0
total_steps: 1_000_000
num_envs: 32
rollout_steps: 128
minibatch_size: 128
learning_rate: 1e-3
anneal_learning_rate: true
entropy_bonus: 0.01
normalize_observations: true
normalize_rewards: true
log_interval: 20_000
