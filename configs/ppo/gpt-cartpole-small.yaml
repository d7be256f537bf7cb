# A dozen short runs of ppo/gpt-cartpole, on stand-in physics. Add --dataset DIR
trainer: ppo
env: gpt-cartpole
seeds: 12
total_steps: 512_000
num_envs: 64
rollout_steps: 16
epochs: 8
minibatch_size: 512
shuffle: false
widths: [32, 32]
activation: selu
bias_init: uniform
log_std_scale: 2
bootstrap_time_limits: false
unbiased_advantage_std: true
entropy_bonus: 0
value_coef: 2
learning_rate: 2e-3
anneal_learning_rate: true
learning_rate_shape: cosine
anneal_each_epoch: true
adam_epsilon: 1e-8
max_grad_norm: 2
episode_window: 200
log_interval: 10_240
