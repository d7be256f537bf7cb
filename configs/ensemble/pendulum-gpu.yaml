# The pendulum's dynamics in batches of 1,024, for a GPU. Not trained to the end
trainer: ensemble
env: oderl-pendulum
total_steps: 30_000
widths: [256, 256, 256]
batch_size: 1024
learning_rate: 2e-3
schedule: cosine
validation_interval: 500
