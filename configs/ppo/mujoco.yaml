# MuJoCo's HalfCheetah, through envpool (return of 1,000 or more)
trainer: ppo
env: mujoco:HalfCheetah
total_steps: 1_000_000
num_envs: 32
rollout_steps: 64
warmup_steps: 1000
epochs: 10
minibatch_size: 128
learning_rate: 3e-4
anneal_learning_rate: true
entropy_bonus: 0
log_std_init: -0.5
normalize_observations: true
normalize_rewards: true
episode_window: 32
log_interval: 32_768
