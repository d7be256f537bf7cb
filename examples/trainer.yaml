trainer: trainer.py:Regression
total_steps: 300
seeds: 4
sweep:
  learning_rate: [0.001, 0.01, 0.1]
