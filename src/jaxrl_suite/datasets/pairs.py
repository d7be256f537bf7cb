"""Batches of an earlier and a later checkpoint of one run, for models that learn from weights."""

import contextlib
import itertools
import operator
import os
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from jaxrl_suite.datasets import choice, permutation, reader
from jaxrl_suite.datasets.layouts import DECLARED
from jaxrl_suite.datasets.manifest import Manifest
from jaxrl_suite.datasets.prefetch import prefetched
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError

if TYPE_CHECKING:
    from flax import linen as nn

Vectors = TypeVar("Vectors", bound=Any)


class Pairs(NamedTuple):
    """One batch, in float32. The vectors are normalised and the metrics are not."""

    earlier: Float[np.ndarray, "batch D"]
    later: Float[np.ndarray, "batch D"]
    earlier_metric: Float[np.ndarray, " batch"]
    later_metric: Float[np.ndarray, " batch"]


def load_dataset(
    manifest: str | os.PathLike[str],
    *,
    split: str = "train",
    batch_size: int = 256,
    seed: int = 0,
    min_gap: int = 1,
    max_gap: int | None = None,
    normalizer: str = "openai",
    permute: bool | None = None,
    shuffle: bool = True,
    shard: tuple[int, int] = (0, 1),
    prefetch: int = 1,
    dataset: str | os.PathLike[str] | None = None,
) -> "PairDataset":
    """Open a curated dataset as an endless sequence of batches of checkpoint pairs.

    Args:
        manifest: The file that `jaxrl dataset curate` wrote.
        split: `train` or `test`.
        batch_size: Pairs in a batch, over all hosts together.
        seed: With the batch's number, decides every draw.
        min_gap: The later checkpoint is at least this many saved checkpoints on.
        max_gap: And at most this many. By default, as many as its run allows.
        normalizer: `openai` multiplies vectors by the manifest's coefficient; `none` does not.
        permute: Reorder each pair's hidden units at random. By default, in `train` only. It has
            to be given for declared shapes that leave room for a skip connection.
        shuffle: Visit the runs in a new order on each pass, and not in the dataset's order.
        shard: `(index, count)`. Read and yield only this host's part of every batch.
        prefetch: How many batches to prepare ahead, each in a thread. More can help on a slow disk.
        dataset: The dataset's folder, if it is not where the manifest says.

    Returns:
        The dataset. `batch(n)` gives any batch, and `batches()` all of them in turn.

    Examples:
        >>> import jaxrl_suite
        >>> data = jaxrl_suite.load_dataset("runs/manifest.json", batch_size=4, permute=False)
        >>> earlier, later, earlier_metric, later_metric = data.batch(0)
        >>> later.shape, later_metric.shape
        ((4, 12), (4,))
    """
    _check_among("split", split, ("train", "test"))
    _check_among("normalizer", normalizer, ("openai", "none"))
    _check_among("permute", permute, (True, False, None))
    _check_among("shuffle", shuffle, (True, False))
    batch_size, min_gap = _whole("batch_size", batch_size, 1), _whole("min_gap", min_gap, 0)
    return PairDataset(
        split=split,
        batch_size=batch_size,
        rows=_rows_of_shard(shard, batch_size),
        seed=_whole("seed", seed, 0),
        gaps=(min_gap, None if max_gap is None else _whole("max_gap", max_gap, min_gap)),
        is_scaled=normalizer == "openai",
        permute=permute,
        is_shuffled=shuffle,
        prefetch=_whole("prefetch", prefetch, 0),
        manifest=Manifest.load(manifest, dataset),
    )


class PairDataset:
    """An endless sequence of batches of `Pairs`. `load_dataset` makes one.

    Attributes:
        shapes: Each tensor's name and shape as in torch, in the order of a vector.
        size: The length of a vector.
        batch_size: Pairs in a batch, over all hosts together.
        metric: The name of the pairs' metric.
        higher_is_better: Its direction.
        best_metric: Its best value in the train split.
        parameter_range: The train split's least and greatest parameter, normalised.
    """

    def __init__(
        self,
        *,
        manifest: Manifest,
        split: str,
        batch_size: int,
        rows: range,
        seed: int,
        gaps: tuple[int, int | None],
        is_scaled: bool,
        permute: bool | None,
        is_shuffled: bool,
        prefetch: int,
    ) -> None:
        self._layout, self._split = manifest.layout, manifest.split(split)
        self._rows, self._seed, self._gaps, self._prefetch = rows, seed, gaps, prefetch
        self._shuffle_seed = seed if is_shuffled else None
        self._counts = self._split.counts
        self._runs = _long_enough(self._counts, gaps[0], split)
        is_permuted = split == "train" if permute is None else permute
        self._chain = permutation.chain_of(self._layout) if is_permuted else None
        is_assumed = permute is None and self._layout.name == DECLARED
        if self._chain and is_assumed and not reader.settings_of(self._split.runs[0]):
            permutation.check_no_skip(self._layout)
        self._scale = manifest.coefficient if is_scaled else 1.0

        self.shapes = dict(self._layout.shapes)
        self.size = self._layout.size
        self.batch_size = batch_size
        self.metric = manifest.metric
        self.higher_is_better = manifest.higher_is_better
        self.best_metric = manifest.optimal_metric
        self.parameter_range = (
            manifest.min_parameter_val * self._scale,
            manifest.max_parameter_val * self._scale,
        )

    def batch(self, number: int) -> Pairs:
        """Return this host's part of one batch, in new arrays. Any thread may call this."""
        first = _whole("The batch's number", number, 0) * self.batch_size
        pairs = range(first + self._rows.start, first + self._rows.stop)
        runs = self._runs[choice.choose_runs(pairs, len(self._runs), self._shuffle_seed)]
        words = choice.random_words(self._seed, choice.GAPS, pairs, 2)
        indices = choice.choose_checkpoints(self._counts[runs], *self._gaps, words)

        both = np.tile(runs, 2), indices.ravel()
        vectors = self._split.read(*both).reshape(2, len(pairs), self.size)
        metrics = np.asarray(self._split.metrics(*both), np.float32).reshape(2, len(pairs))
        if self._chain is None:
            vectors *= self._scale
        else:
            orders = choice.choose_orders(pairs, self._chain.widths, self._seed)
            permutation.permute(self._chain, vectors, orders, self._scale)
        return Pairs(*vectors, *metrics)

    def batches(self, start: int = 0, stop: int | None = None) -> Generator[Pairs, None, None]:
        """Yield batches `start` to `stop - 1`, or without end, prepared in the background."""
        start = _whole("start", start, 0)
        wanted = itertools.count(start) if stop is None else range(start, _whole("stop", stop, 0))
        return prefetched(self.batch, wanted, self._prefetch)

    def __iter__(self) -> Generator[Pairs, None, None]:
        return self.batches()

    def epoch_length(self, target: int) -> int:
        """Round a number of pairs down to whole passes over the runs, and to no less than one."""
        return len(self._runs) * max(_whole("target", target, 1) // len(self._runs), 1)

    def normalize(self, vectors: Vectors) -> Vectors:
        """Scale raw vectors as those of a batch are scaled."""
        return vectors * self._scale

    def denormalize(self, vectors: Vectors) -> Vectors:
        """Undo `normalize`."""
        return vectors / self._scale

    def to_flax(self, vectors: Float[Any, "*batch D"]) -> dict[str, Any]:
        """Turn raw (denormalised) vectors into variables for `Module.apply`."""
        from jaxrl_suite.datasets import networks

        return networks.to_flax(self._layout, vectors)

    def from_flax(self, variables: Mapping[str, Any]) -> Float[Any, "*batch D"]:
        """Undo `to_flax`."""
        from jaxrl_suite.datasets import networks

        return networks.from_flax(self._layout, variables)

    def module(self) -> "nn.Module":
        """Return the network of the published task, or of the sweep that wrote the runs."""
        from jaxrl_suite.datasets import networks

        return networks.module_of(self._layout, self._split.runs)

    def __repr__(self) -> str:
        return (
            f"<PairDataset: {self._layout.name}, {len(self._runs):,} runs, "
            f"{self.size:,} parameters, batches of {self.batch_size:,}>"
        )


def _long_enough(counts: np.ndarray, min_gap: int, split: str) -> np.ndarray:
    """Return the runs that hold a pair."""
    if not len(counts):
        raise InputError(
            f"The manifest's {split} split has no runs. Curate again with another --test-runs."
        )
    runs = np.flatnonzero(counts > min_gap)
    if not len(runs):
        raise InputError(
            f"min_gap={min_gap} needs a run with {min_gap + 1} checkpoints, and the longest in the "
            f"{split} split has {counts.max()}. Give a smaller min_gap."
        )
    if short := len(counts) - len(runs):
        warn(
            f"{short:,} of the {len(counts):,} {split} runs have too few checkpoints for "
            f"min_gap={min_gap}, and give no pairs."
        )
    return runs


def _rows_of_shard(shard: Any, batch_size: int) -> range:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise InputError(
            f"shard must be (index, count), not {shard!r}. "
            "Give (jax.process_index(), jax.process_count())."
        )
    index, count = _whole("The shard's index", shard[0], 0), _whole("The shard count", shard[1], 1)
    if index >= count:
        raise InputError(f"shard must be (index, count) with the index below {count}, not {index}.")
    rows, left = divmod(batch_size, count)
    if left:
        raise InputError(
            f"batch_size={batch_size} does not divide among {count} shards. "
            f"Give a multiple of {count}, such as {(rows + 1) * count}."
        )
    return range(index * rows, (index + 1) * rows)


def _whole(name: str, value: Any, least: int) -> int:
    with contextlib.suppress(TypeError):  # A step counter may be a NumPy or JAX scalar.
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _check_among(name: str, value: Any, known: tuple[Any, ...]) -> None:
    if value not in known:
        raise InputError(f"{name} must be {' or '.join(map(repr, known))}, not {value!r}.")
