# Dynamics of the continuous-time acrobot, from synthetic transitions
trainer: ensemble
env: oderl-acrobot
total_steps: 100_000
widths: [128, 128, 128]
activation: silu
batch_size: 64
learning_rate: 3e-3
schedule: cosine
validation_interval: 500
