# The quadrotor with 3,840 rollouts at once, for a GPU. Not trained to the end
trainer: evolution
task: quadrotor
total_steps: 300
num_trials: 480
num_policy_eval: 4
block_size: 3840
sigma_init: 0.05
lr_mu: 0.015
log_interval: 5
