# Dynamics of the continuous-time pendulum, from synthetic transitions
trainer: ensemble
env: oderl-pendulum
total_steps: 30_000
batch_size: 64
learning_rate: 1e-3
schedule: cosine
validation_interval: 250
