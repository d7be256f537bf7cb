# Two MinAtar games, from briefly trained teachers, in under three minutes (score above 0.2)
trainer: imitation
teachers.games: [Breakout, SpaceInvaders]
teachers.total_steps: 300_000
total_steps: 2000
net_width_mul: 1
aug_mode: none
optimizer: adam
learning_rate: 1e-3
anneal_learning_rate: true
eval_n_traj: 10
test_n_traj: 30
