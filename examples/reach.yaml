# A KUKA arm in PyBullet carries a load to a goal
trainer: evolution
env: reach.py:Reach
simulator: {time_limit: 20}
return_range: [0, 1]
widths: [16]
total_steps: 60
num_trials: 16
num_policy_eval: 2
block_size: 16
mu_init: network
sigma_init: 0.1
lr_mu: 0.03
