# The DNA paper's Atari recipe, with sticky actions. Not trained to the end
trainer: ppo
env: atari:Pong
simulator:
  sticky_actions: 0.25
  full_action_space: true
total_steps: 50_000_000
num_envs: 128
rollout_steps: 128
warmup_steps: 1000
network: nature
hidden_units: 512
policy_head_scale: 0.1
value_head_scale: 0.1
architecture: dual
gamma: 0.999
lambda_policy: 0.8
bootstrap_time_limits: false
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
repeated_action_penalty: 0.25
log_interval: 163_840
