# Clones what `jaxrl record` has written, of any task (needs demos=FILES)
trainer: imitation
total_steps: 10_000
net_width_mul: 1
aug_mode: none
optimizer: adam
learning_rate: 1e-3
anneal_learning_rate: true
eval_n_traj: 10
