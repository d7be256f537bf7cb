# Dynamics of the continuous-time cartpole, from synthetic transitions
trainer: ensemble
env: oderl-cartpole
total_steps: 150_000
widths: [128, 128, 128]
activation: silu
batch_size: 64
learning_rate: 3e-3
schedule: cosine
validation_interval: 500
