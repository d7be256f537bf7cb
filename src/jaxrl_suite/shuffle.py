"""Random permutations without a sort, which is slow on CPU."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

_ROUNDS = 8
_SMALLEST_SIDE = 8
_NEVER = 2**-48


def permutation(key: PRNGKeyArray, size: int) -> Int[Array, " size"]:
    """Shuffle `arange(size)`.

    An index is a cell of a near-square grid. Each round shifts every row, or every column, by its
    own pseudo-random amount: a Feistel network (Black and Rogaway 2002). A size that makes no
    such grid is shuffled by sorting.
    """
    rows = next(d for d in range(math.isqrt(size), 0, -1) if size % d == 0)
    columns = size // rows
    if rows < _SMALLEST_SIDE or columns > 2**16:
        return jax.random.permutation(key, size)
    return _feistel(key, jnp.arange(size, dtype=jnp.uint32), rows, columns).astype(jnp.int32)


def permuted(key: PRNGKeyArray, places: Int[Array, " count"], size: int) -> Int[Array, " count"]:
    """Return what a shuffle of `arange(size)` holds at `places`, without making all of it.

    The grid is the smallest square that is large enough. An index that lands on one of its spare
    cells is shuffled on until it does not. The loop's length is fixed, so that a GPU's host need
    not wait for its end. That leaves an index a chance below 2⁻⁴⁸ of counting as the last one.
    """
    side = max(math.isqrt(size - 1) + 1, _SMALLEST_SIDE)

    def move(cells: Array, is_first: Array) -> tuple[Array, None]:
        return jnp.where(is_first | (cells >= size), _feistel(key, cells, side, side), cells), None

    moves, chance = 0, 1.0
    while chance > _NEVER:
        chance *= (side**2 - size - moves) / (side**2 - moves)
        moves += 1
    cells, _ = jax.lax.scan(move, places.astype(jnp.uint32), jnp.arange(moves) == 0)
    return jnp.minimum(cells, size - 1).astype(jnp.int32)


def _feistel(key: PRNGKeyArray, indices: Array, rows: int, columns: int) -> UInt32[Array, " size"]:
    def shift(cell: tuple[Array, Array], salts: Array) -> tuple[tuple[Array, Array], None]:
        row, column = cell
        row = _rotate(row, _mix(column ^ salts[0]), rows)
        return (row, _rotate(column, _mix(row ^ salts[1]), columns)), None

    cells = jnp.divmod(indices, jnp.uint32(columns))
    salts = jax.random.bits(key, (_ROUNDS // 2, 2), jnp.uint32)
    (row, column), _ = jax.lax.scan(shift, cells, salts)
    return row * columns + column


def _rotate(index: Array, bits: UInt32[Array, " size"], side: int) -> Array:
    moved = index + (((bits >> 16) * side) >> 16)
    return jnp.where(moved >= side, moved - side, moved)


def _mix(x: UInt32[Array, " size"]) -> UInt32[Array, " size"]:
    """Spread every input bit over the high output bits, with MurmurHash3's multipliers."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    return (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
