# The settings of MAGICAL's baseline, for its .pkl.gz files (needs demos=FILES)
trainer: imitation
add_preproc: LoRes4E
total_steps: 20_000
aug_mode: all
