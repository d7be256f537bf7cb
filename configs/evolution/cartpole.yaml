# CartPole-v1 with a small network, and costs that can be certified
trainer: evolution
env: CartPole-v1
return_range: [0, 500]
total_steps: 50
widths: [16]
num_trials: 16
num_policy_eval: 4
sigma_init: 0.5
lr_mu: 0.1
