# A quadruped crosses ridges, on stand-in dynamics
trainer: evolution
task: minitaur
total_steps: 200
num_trials: 10
num_policy_eval: 10
