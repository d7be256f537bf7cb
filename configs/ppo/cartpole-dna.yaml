# CartPole-v1 with DNA: policy, value and distillation phases (return of 475 or more)
trainer: ppo
env: CartPole-v1
total_steps: 200_000
num_envs: 8
rollout_steps: 64
minibatch_size: 128
architecture: dual
lambda_policy: 0.8
learning_rate: 1e-3
anneal_learning_rate: true
normalize_observations: true
normalize_rewards: true
distil:
  enabled: true
log_interval: 5_000
