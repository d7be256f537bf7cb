# Four MinAtar games, cloned in batches of 512, for a GPU. Not trained to the end
trainer: imitation
teachers.games: [Asterix, Breakout, Freeway, SpaceInvaders]
teachers.episodes: 100
teachers.num_envs: 256
total_steps: 10_000
batch_size: 512
net_width_mul: 2
aug_mode: none
optimizer: adam
learning_rate: 1e-3
anneal_learning_rate: true
eval_every_n_batches: 2000
eval_n_traj: 10
