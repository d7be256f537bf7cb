trainer: evolution
cost: cost.py:cost
network: cost.py:controller
input_shape: [1]
total_steps: 200
mu_init: zeros
sigma_init: 0.2
lr_mu: 0.02
