# The quadrotor at the published size, 48,000 rollouts a generation, for an accelerator
trainer: evolution
task: quadrotor
total_steps: 5000
num_trials: 480
num_policy_eval: 50
log_interval: 1
