# Procgen on hard levels, with DNA and the IMPALA network. Not trained to the end
trainer: ppo
env: procgen:coinrun
total_steps: 50_000_000
num_envs: 64
rollout_steps: 256
warmup_steps: 250
network: impala
policy_head_scale: 0.1
value_head_scale: 0.1
architecture: dual
gamma: 0.999
lambda_policy: 0.8
bootstrap_time_limits: false
learning_rate: 5e-4
epochs: 2
minibatch_size: 512
micro_batch_size: 512
max_grad_norm: 5
policy_opt:
  minibatch_size: 2048
value_opt:
  epochs: 1
distil:
  enabled: true
normalize_observations: true
normalize_rewards: true
log_interval: 163_840
