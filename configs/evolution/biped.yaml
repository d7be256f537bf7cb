# A walker follows a leader, on stand-in dynamics
trainer: evolution
task: biped
total_steps: 2000
num_trials: 12
num_policy_eval: 2
start_seed: 300
log_interval: 50
