"""The runner: config files, members, placement and the chunk loop. It knows no algorithm."""
