# A quadruped crosses ridges, on stand-in dynamics
trainer: evolution
task: minitaur
total_steps: 250
num_trials: 96
num_policy_eval: 2
sigma_init: 0.02
lr_mu: 0.005
