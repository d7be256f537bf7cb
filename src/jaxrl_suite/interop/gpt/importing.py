"""Reading one checkpoint of a dataset as a run's plan and weights."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_suite.datasets import layouts, reader
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import flatten
from jaxrl_suite.interop.format import Imported, check_single
from jaxrl_suite.io.redaction import HIDDEN
from jaxrl_suite.io.yaml_text import read_yaml
from jaxrl_suite.ppo import flat
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.presets import find_config
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep


def read_checkpoint(
    directory: Path,
    run_id: str | None,
    index_or_key: int | str,
    changes: Request,
    trust_code: bool,
) -> tuple[Imported, reader.Checkpoint]:
    """Read a checkpoint of the run `run_id`, or of the first one.

    Its config is the one in its metadata, where we wrote it, or else G.pt's recipe. A dataset has
    no critic, so the run gets a new one.
    """
    check_single(changes, "policy")
    runs = reader.list_runs(directory)
    entry = runs[0] if run_id is None else reader.find_run(runs, run_id)
    checkpoint = reader.checkpoint_of(entry, index_or_key)
    if not np.isfinite(checkpoint.vector).all():
        raise InputError(f"{checkpoint.key} holds NaN or infinity. Choose another checkpoint.")

    # A dataset's policy gives the environment's actions by itself.
    stated = _config_of(entry, checkpoint) | {"scale_actions": False}
    if hidden := [k for k, x in stated.items() if HIDDEN in str(x) and k not in changes.values]:
        raise InputError(f"A dataset keeps no secret, so give this one again: {hidden[0]}=VALUE.")
    request = Request.of(stated).changed_by(changes)
    plan = Plan(build_sweep(request, None if trust_code else set(changes.values)))
    trainer = plan.groups[0].traced.trainer
    if not isinstance(trainer, PPO) or trainer.config.network != "mlp":
        raise InputError("A dataset's checkpoint is a policy of PPO with network=mlp.")
    fresh = jax.jit(trainer.agent.init)(plan.sweep.points[0].hyper, jax.random.key(0))
    weights = jax.tree.map(np.array, fresh)
    layout = layouts.declared(flat.shapes_of(weights.params["policy_net"]))
    if layout.size != checkpoint.vector.size or checkpoint.sizes not in (None, layout.sizes):
        raise InputError(
            f"{checkpoint.key} has {checkpoint.vector.size:,} weights, and this config's policy "
            f"has {layout.size:,}, in tensors of {list(layout.sizes)}. For another policy, give "
            "its env= and widths=. For any other network, give --out FILE.npy."
        )
    flat.fill(weights.params["policy_net"], checkpoint.vector, trainer.config.log_std_scale)
    facts = {"checkpoint": checkpoint.key, "has_critic": False}
    return Imported(plan, weights, facts, entry.folder / Path(checkpoint.key).name), checkpoint


def _config_of(entry: reader.RunEntry, checkpoint: reader.Checkpoint) -> dict[str, Any]:
    known = layouts.recognise(checkpoint.sizes or ())
    if known and known.name != "cartpole":
        raise InputError(
            f"{checkpoint.key} is a {known.name} classifier, which no task here plays. Give --out "
            "FILE.npy, or use jaxrl_suite.load_dataset for Flax parameters."
        )
    if settings := reader.settings_of(entry):
        return {k: v for k, v in flatten(settings).items() if k not in ("seed", "init_from")}
    return read_yaml(find_config("ppo/gpt-cartpole"))
