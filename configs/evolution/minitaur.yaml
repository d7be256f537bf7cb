# A quadruped crosses ridges, on stand-in dynamics
trainer: evolution
task: minitaur
total_steps: 400
num_trials: 96
num_policy_eval: 2
