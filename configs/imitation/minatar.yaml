# Four MinAtar games: trains and records PPO teachers, then clones them (score of 0.5 or more)
trainer: imitation
teachers.games: [Asterix, Breakout, Freeway, SpaceInvaders]
total_steps: 20_000
net_width_mul: 1
aug_mode: none
optimizer: adam
learning_rate: 1e-3
anneal_learning_rate: true
eval_every_n_batches: 2000
eval_n_traj: 10
