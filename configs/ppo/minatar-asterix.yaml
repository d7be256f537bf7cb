# MinAtar Asterix, with a convolution (return of 15 or more)
trainer: ppo
env: Asterix-MinAtar
total_steps: 1_500_000
num_envs: 64
rollout_steps: 128
epochs: 2
minibatch_size: 512
architecture: single
network: conv
widths: [128]
micro_batch_size: 128  # For a CPU's cache. On an accelerator, set it to none.
activation: relu
learning_rate: 2e-3
anneal_learning_rate: true
normalize_rewards: true
log_interval: 200_000
