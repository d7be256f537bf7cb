"""The cloning network beside torch's: its outputs, gradients and running statistics."""

import jax
import numpy as np
import pytest
import torch

from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.imitation.agent import Agent
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.layout import Layout, TaskEntry
from jaxrl_suite.imitation.learner import cross_entropy
from scripts.bench.peer_torch_imitation import Policy

SHAPE, TASKS, ACTIONS = (36, 36, 6), 3, 5


@pytest.fixture
def float64():
    """In 32 bits, one ReLU whose input rounds to the other side of 0 changes every gradient."""
    torch.set_default_dtype(torch.float64)
    with jax.enable_x64():
        yield
    torch.set_default_dtype(torch.float32)


def of_kind(modules, kind):
    return [module for module in modules if isinstance(module, kind)]


def as_ours(policy, read):
    """Lay out `read(tensor)` of each of the policy's parameters as our tree."""

    def affine(layer, order):
        found = {"kernel": read(layer.weight).permute(*order)}
        return found if layer.bias is None else found | {"bias": read(layer.bias)}

    convs, dense = of_kind(policy.convs, torch.nn.Conv2d), of_kind(policy.dense, torch.nn.Linear)
    tree = {f"conv{at}": affine(conv, (2, 3, 1, 0)) for at, conv in enumerate(convs)}
    tree |= {f"dense{at}": affine(layer, (1, 0)) for at, layer in enumerate(dense)}
    for at, norm in enumerate(of_kind(policy.convs, torch.nn.BatchNorm2d)):
        tree[f"norm{at}"] = {"scale": read(norm.weight), "bias": read(norm.bias)}
    tree["heads"] = {f"kernel{at}": read(kernel) for at, kernel in enumerate(policy.kernels)}
    tree["heads"] |= {f"bias{at}": read(bias) for at, bias in enumerate(policy.biases)}
    if attention := policy.attention:
        width, out = attention.embed_dim, affine(attention.out_proj, (1, 0))
        tree["attention"] = {"out": out | {"kernel": out["kernel"].reshape(4, -1, width)}}
        for at, name in enumerate(("query", "key", "value")):
            tree[name] = affine(policy.maps[at], (1, 0))
            tree["attention"][name] = {
                "kernel": read(attention.in_proj_weight).chunk(3)[at].T.reshape(width, 4, -1),
                "bias": read(attention.in_proj_bias).chunk(3)[at].reshape(4, -1),
            }
    return jax.tree.map(lambda x: x.detach().numpy().copy(), tree)


@pytest.mark.parametrize(
    ("convs", "layers", "bn", "extras"), [("magical", 1, True, False), ("small", 2, False, True)]
)
@pytest.mark.usefixtures("float64")
def test_a_training_pass_and_then_inference(convs, layers, bn, extras):
    torch.manual_seed(0)
    policy = Policy(SHAPE, TASKS, ACTIONS, convs, 1, layers, bn, extras)
    config = ImitationConfig(
        net_convs=convs,
        net_width_mul=1,
        net_task_spec_layers=layers,
        net_use_bn=bn,
        net_coord_conv=extras,
        net_attention=extras,
    )
    layout = Layout(
        tasks=[TaskEntry(name=name, tag=name) for name in "abc"],
        sources=[],
        obs_shape=SHAPE,
        obs_dtype="uint8",
        actions=Actions(True, ACTIONS, ()),
        preprocessor=None,
    )
    agent = Agent(config, layout)
    first = jax.jit(agent.init)(jax.random.key(0), None)
    weights = first._replace(params=as_ours(policy, lambda x: x))
    for name in (name for name in first.params if name.startswith(("conv", "dense"))):
        spreads = (each.params[name]["kernel"].std() for each in (first, weights))
        assert float(next(spreads)) == pytest.approx(float(next(spreads)), rel=0.1)

    images = torch.randint(256, (8, *SHAPE), dtype=torch.uint8)
    tasks, actions = torch.randint(TASKS, (8,)), torch.randint(ACTIONS, (8,))
    theirs = torch.nn.functional.cross_entropy(policy(images.permute(0, 3, 1, 2), tasks), actions)
    theirs.backward()

    def loss(params):
        predicted, statistics = agent.apply_train(
            weights._replace(params=params),
            images.double().numpy(),
            tasks.numpy(),
            None,
            jax.random.key(0),
        )
        return cross_entropy(predicted, jax.device_put(actions.numpy())).mean(), statistics

    (ours, statistics), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(weights.params)
    assert float(ours) == pytest.approx(theirs.item(), rel=1e-5)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9),
        grads,
        as_ours(policy, lambda x: x.grad),
    )
    for at, norm in enumerate(of_kind(policy.convs, torch.nn.BatchNorm2d)):
        np.testing.assert_allclose(statistics[f"norm{at}"]["variance"], norm.running_var, rtol=1e-5)
    found = jax.jit(agent.predict)(
        weights._replace(statistics=statistics), images.double().numpy(), tasks.numpy()
    )
    expected = policy.eval()(images.permute(0, 3, 1, 2), tasks).detach()
    np.testing.assert_allclose(found.logits, expected, atol=1e-5)
