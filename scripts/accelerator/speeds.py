"""The pieces that time the standard workload: ours, Rejax's and a torch PPO's, all from cold."""

import dataclasses
import functools
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from bench.ppo_workloads import PRESET, WORKLOADS

from accelerator.commands import CommandError, Commands, OutOfTimeError

BENCH = Path(__file__).resolve().parents[1] / "bench"
SEEDS, TINY_SEEDS = (2048, 64, 1), (3, 1)
TINY_STEPS = 1024
PEERS = ("rejax", "torch")
PRECISIONS = ("medium", "low", "bfloat16", "high")
"""The workload has no convolution, so for a peer `high` would only repeat `medium`."""

MARK = "PureJaxRL's mark is 2,048 agents in about 98 s on an A100. It was not measured here."

_TORCH_SECONDS = 10
_JAX_PRODUCTS = {"medium": "highest", "low": "default", "bfloat16": "BF16_BF16_F32"}
_PROBES = {
    "rejax": "import jax, rejax, sys; jax.devices(sys.argv[1]); print([*jax.__version_info__[:2]])",
    "torch": "import torch, sys; torch.zeros(1, device=sys.argv[1]); print([])",
}


class SkippedError(CommandError):
    """A peer is not installed, or cannot do this here."""


class Speeds:
    """Times each contender on one device. `pythons` are the peers' interpreters."""

    def __init__(self, commands: Commands, pythons: dict[str, Path]) -> None:
        self.commands, self.pythons = commands, pythons
        self.platform, _, self.number = commands.device.partition(":")
        self._probed: dict[str, list | str] = {}

    def pieces(self) -> dict[str, Callable[[], dict]]:
        """Name the pieces, those of the default precision first."""
        counts = TINY_SEEDS if self.commands.is_tiny else SEEDS
        grid = itertools.product(PRECISIONS, (True, False), counts, ("ours", *PEERS))
        return {
            f"speed/{seeds}/{who}/{precision}/{'deterministic' if is_exact else 'any'}": (
                functools.partial(self.measure, who, seeds, precision, is_exact)
            )
            for precision, is_exact, seeds, who in grid
            if who == "ours" or precision != "high"
        }

    def measure(self, who: str, seeds: int, precision: str, deterministic: bool) -> dict:
        """Run one contender, and refuse a run that did other work than was asked."""
        version = None if who == "ours" else self._probe(who)
        standard = dataclasses.replace(WORKLOADS["standard"], points=1)
        if self.commands.is_tiny:
            standard = dataclasses.replace(standard, steps=TINY_STEPS)
        config = standard.config(self._preset)
        workload = {"config": config, "seeds": seeds, "first_seed": 0, "episodes": 0, "shards": 1}
        workload |= {"precision": precision, "deterministic": deterministic}
        start = time.monotonic()
        try:
            found = getattr(self, f"_{who}")(workload, version)
        except CommandError as error:
            if who == "ours" or isinstance(error, OutOfTimeError):
                raise
            raise SkippedError(f"{who} failed with {error}") from None
        seconds, steps = time.monotonic() - start, config["total_steps"]
        is_whole = found["steps"] == steps
        if found["parameters"] != standard.parameters(config) or not (is_whole or who == "torch"):
            raise CommandError(
                f"it trained {found['parameters']} weights for {found['steps']} steps"
            )
        rate, compiling = found["steps_per_second"], found["compile_seconds"]
        training = seeds * steps / rate
        text = f"{rate:,.0f} steps/s: {training:.1f} s training, {compiling:.1f} s compiling, "
        text += f"{seconds:.1f} s in all" if is_whole else f"scaled from {found['steps']:,} steps"
        times = {"train_seconds": training, "command_seconds": seconds if is_whole else None}
        return {"passed": True, "text": text, **found, **times}

    @functools.cached_property
    def _preset(self) -> dict:
        keys = self.commands.python("-m", "jaxrl_suite", "presets", PRESET, "--json")["keys"]
        return {key["key"]: key["value"] for key in keys}

    def _probe(self, peer: str) -> list:
        """Return the version of a peer's JAX, if it has one."""
        if peer not in self._probed:
            device = self.platform if peer == "rejax" else self.commands.device
            python = self.pythons[peer]
            try:
                self._probed[peer] = self.commands.python(
                    "-c", _PROBES[peer], device, program=python
                )
            except OutOfTimeError:
                raise
            except CommandError as error:
                self._probed[peer] = f"{python} has no {peer} for {device} ({error})"
        if isinstance(found := self._probed[peer], str):
            raise SkippedError(found)
        return found

    def _ours(self, workload: dict, _: None) -> dict:
        keys = [f"{key}={str(workload[key]).lower()}" for key in ("precision", "deterministic")]
        sizes = [f"total_steps={workload['config']['total_steps']}", "--seeds", workload["seeds"]]
        run = self.commands.train("speed", PRESET, *keys, *sizes, is_timed=True)
        if {member["status"] for member in run["members"]} != {"finished"}:
            raise CommandError("some seeds did not finish")
        return {
            **{key: run[key] for key in ("steps_per_second", "compile_seconds", "steps")},
            "parameters": run["members"][0]["parameter_count"],
            "score": statistics.fmean(member["score"] or 0 for member in run["members"]),
        }

    def _rejax(self, workload: dict, version: list) -> dict:
        flags = [os.environ.get("XLA_FLAGS", "")]
        if workload["deterministic"]:
            flags.append("--xla_gpu_deterministic_ops=true")
            flags += ["--xla_gpu_enable_triton_gemm=false"] * (version >= [0, 11])  # As we do.
        env = {
            "XLA_FLAGS": " ".join(flags).strip(),
            "JAX_DEFAULT_MATMUL_PRECISION": _JAX_PRODUCTS[workload["precision"]],
        }
        if self.platform == "cuda":
            shown = os.environ.get("CUDA_VISIBLE_DEVICES")  # A card's number is its place there.
            card = shown.split(",")[int(self.number)] if shown else self.number
            env["CUDA_VISIBLE_DEVICES"] = card
        args = json.dumps(workload), "jit" if workload["seeds"] == 1 else "vmap"
        return self.commands.python(
            BENCH / "peer_rejax.py", *args, program=self.pythons["rejax"], env=env
        )

    def _torch(self, workload: dict, _: list) -> dict:
        env = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if workload["deterministic"] else {}
        args = json.dumps(workload | {"most_seconds": _TORCH_SECONDS}), self.commands.device
        return self.commands.python(
            BENCH / "peer_torch_ppo.py", *args, program=self.pythons["torch"], env=env
        )
