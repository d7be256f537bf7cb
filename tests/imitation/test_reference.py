"""The numbers of the original's code."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.imitation import learner
from jaxrl_suite.imitation.colour import lab_jitter
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.layout import tag_of
from jaxrl_suite.imitation.network import Network
from jaxrl_suite.nets.distributions import Categorical
from tests.support.helpers import reference_cases

pytestmark = pytest.mark.reference


def cases(key):
    return pytest.mark.parametrize("case", reference_cases("diagnostics.json", key))


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def batch_of(case):
    columns = (jnp.array(case[key]) for key in ("actions", "task_ids", "source_ids"))
    return learner.Batch(None, *columns)


def sgd(case):
    config = ImitationConfig(learning_rate=case["lr"], momentum=case["momentum"])
    return learner.optimizer(config, config.hypers(), 0)


@cases("min_bc")
def test_min_bc(case):
    batch, logits, theta = (
        batch_of(case),
        *(jnp.array(case[k]) for k in ("logits", "weight_logits")),
    )
    trained, descent = learner.Trained((), theta), optax.sgd(1.0)
    after, _, losses, _ = learner.update(
        descent, lambda _: (Categorical(logits), None), trained, descent.init(trained), batch
    )
    weights = learner.sample_weights(theta, batch)
    close(losses, case["cross_entropy"])
    close(weights, case["weights"])
    close(weights @ losses, case["loss"])
    close(learner.sample_weights(None, batch) @ losses, case["plain_loss"])
    close(theta - after.source_logits, case["grad_weight_logits"])


@cases("sgd")
def test_sgd(case):
    transform, params = sgd(case), jnp.array(case["initial"])
    moments = transform.init(params)
    for grads, expected in zip(case["grads"], case["params"], strict=True):
        steps, moments = transform.update(jnp.array(grads), moments)
        close(params := params + steps, expected)


@cases("bc_round")
def test_a_round(case):
    batch, transform = batch_of(reference_cases("diagnostics.json", "min_bc")[0]), sgd(case)
    finals = (case["final_table"], case["final_weight_logits"])
    trained = learner.Trained(*(jnp.zeros(np.shape(final)) for final in finals))
    moments, means = transform.init(trained), []
    so_far = learner.RoundLosses.empty(len(trained.params), case["updates_done"])

    @jax.jit
    def update(trained, moments, so_far, is_first):
        trained, moments, losses, _ = learner.update(
            transform,
            lambda table: (Categorical(table[batch.tasks]), None),
            trained,
            moments,
            batch,
        )
        return trained, moments, so_far.add(losses[None], batch.tasks[None], is_first), losses

    for number in range(case["updates_done"]):
        trained, moments, so_far, losses = update(trained, moments, so_far, number == 0)
        means.append(losses.mean())
    close(means, case["losses"])
    close(so_far.of_task, case["task_losses"])
    close(so_far.ewma, case["loss_ewma"])
    for found, final in zip(trained, finals, strict=True):
        close(found, final)


@cases("lab_jitter")
def test_lab_jitter(case):
    found = jax.jit(lab_jitter)(jnp.array(case["rgb"]), case["angle"], case["lum_scale"])
    close(found, case["out"], 1e-4)


@cases("param_counts")
def test_parameter_counts(case):
    config = ImitationConfig(
        net_width_mul=case["width"],
        net_task_spec_layers=case["n_task_spec_layers"],
        **{f"net_{key}": case[key] for key in ("use_bn", "coord_conv", "attention")},
    )
    network = Network(config, case["n_tasks"], Actions(True, 18, ()))
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), jnp.zeros((1, 96, 96, 12)), 0))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == case["n_params"]


@cases("env_tags")
def test_tags(case):
    assert {name: tag_of(name) for name in case} == case
    assert tag_of("FixColour-TestAll-LoRes3EA-v0") == "FixColourTestAll"
