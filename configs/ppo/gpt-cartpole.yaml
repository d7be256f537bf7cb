# The recipe of G.pt's cartpole dataset, on stand-in physics. Add --dataset DIR
trainer: ppo
env: gpt-cartpole
total_steps: 4_096_000
num_envs: 512
rollout_steps: 16
epochs: 8
minibatch_size: 4096
micro_batch_size: 512  # The same gradient, in pieces that fit a CPU's cache.
shuffle: false
widths: [32, 32]
activation: selu
bias_init: uniform
log_std_scale: 2
bootstrap_time_limits: false
unbiased_advantage_std: true
entropy_bonus: 0
value_coef: 2
learning_rate: 3e-4
anneal_learning_rate: true
learning_rate_shape: cosine
anneal_each_epoch: true
adam_epsilon: 1e-8
max_grad_norm: 2
episode_window: 200
log_interval: 81_920
