# Dynamics of the continuous-time pendulum, from synthetic transitions
trainer: ensemble
env: oderl-pendulum
total_steps: 60_000
widths: [128, 128, 128]
batch_size: 64
learning_rate: 3e-3
schedule: cosine
validation_interval: 500
