"""The most that this CPU does in a second, as XLA's large float32 matrix product on all cores.

Prints one JSON object. The fastest product counts, so a slow spell does not lower the ceiling.
"""

import json
import time

import jax
import jax.numpy as jnp
import numpy as np

SIDE, SECONDS = 2048, 3


def main() -> None:
    a, b = jax.device_put(list(np.random.default_rng(0).random((2, SIDE, SIDE), np.float32)))
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest")).lower(a, b).compile()
    times = []
    while sum(times) < SECONDS or len(times) < 3:
        start = time.perf_counter()
        product(a, b).block_until_ready()
        times.append(time.perf_counter() - start)
    print(json.dumps({"flops_per_second": 2 * SIDE**3 / min(times)}))


if __name__ == "__main__":
    main()
