# CartPole-v1 in 1,024 environments, sized for a GPU (return of 475 or more)
trainer: ppo
env: CartPole-v1
total_steps: 3_000_000
num_envs: 1024
rollout_steps: 32
minibatch_size: 4096
learning_rate: 3e-3
anneal_learning_rate: true
normalize_observations: true
normalize_rewards: true
log_interval: 100_000
