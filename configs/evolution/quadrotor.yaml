# A quadrotor flies through cylinders by its depth camera, sized for a CPU
trainer: evolution
task: quadrotor
total_steps: 100
num_trials: 64
num_policy_eval: 2
sigma_init: 0.003
lr_mu: 0.0003
log_interval: 1
