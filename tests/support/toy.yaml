trainer: toy.py:Walk
total_steps: 200
log_interval: 30
