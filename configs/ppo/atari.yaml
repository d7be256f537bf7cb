# Atari with the usual PPO of Schulman et al. Not trained to the end
trainer: ppo
env: atari:Pong
simulator:
  embed_time: false
  embed_action: false
  terminal_on_life_loss: true
total_steps: 10_000_000
num_envs: 8
rollout_steps: 128
network: nature
hidden_units: 512
architecture: single
clip_epsilon: 0.1
epochs: 4
minibatch_size: 256
micro_batch_size: 64  # For a CPU's cache. On an accelerator, set it to none.
anneal_learning_rate: true
raw_reward_clip: 1
log_interval: 20_480
