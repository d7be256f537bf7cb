# Dynamics of your own system: add data=FILE for its logs, or env=NAME for a gymnax task
trainer: ensemble
total_steps: 20_000
widths: [128, 128, 128]
activation: silu
batch_size: 64
learning_rate: 2e-3
schedule: cosine
bootstrap: true
validation_interval: 250
