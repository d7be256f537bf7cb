# A quadrotor flies through cylinders by its depth camera, sized for a CPU
trainer: evolution
task: quadrotor
total_steps: 150
num_trials: 128
num_policy_eval: 2
sigma_init: 0.05
lr_mu: 0.015
log_interval: 5
