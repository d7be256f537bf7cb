"""Count an iteration of Rejax's PPO on a described GPU. Runs in Rejax's own environment.

Usage: peer_rejax_counts.py CONFIG_JSON MEMBERS CARD. Prints one JSON object.
"""

import json
import sys

from jaxrl_suite.run import cards, launches


def main() -> None:
    config, members, card = json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    [device] = cards.devices_of(cards.CARDS[card])

    import jax
    from peer_rejax import create

    def compiled(function, shapes, **options):
        """Under `vmap`, and with XLA's default options, as Rejax's users have it."""
        on_card = jax.sharding.SingleDeviceSharding(device)
        placed = jax.tree.map(lambda x: x.update(sharding=on_card), shapes)
        return jax.jit(jax.vmap(function), **options).lower(placed).compile()

    algo, keys = create(config), jax.ShapeDtypeStruct((members, 2), "uint32")
    start = compiled(algo.init_state, keys)
    states = jax.eval_shape(jax.vmap(algo.init_state), keys)
    step = compiled(algo.train_iteration, states, donate_argnums=0)
    result = launches.count(step.as_text())._asdict() | {
        "start_launches": launches.count(start.as_text()).launches,
        "temporary_bytes": step.memory_analysis().temp_size_in_bytes,
        "device_bytes": max(map(launches.device_bytes, (start, step))),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
