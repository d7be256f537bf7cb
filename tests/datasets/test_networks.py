"""The networks, their parameters, and the permutations that must not change what they compute."""

import functools
import hashlib

import jax
import lmdb
import numpy as np
import pytest

from jaxrl_suite.datasets.choice import choose_orders
from jaxrl_suite.datasets.layouts import LAYOUTS, declared, flat_layout
from jaxrl_suite.datasets.networks import from_flax, module_of, to_flax
from jaxrl_suite.datasets.permutation import BLOCK, chain_of, permute
from jaxrl_suite.errors import InputError
from tests.support.helpers import reference_cases
from tests.support.samples import sample

CARTPOLE = LAYOUTS["cartpole"]
INPUTS = {"cartpole": (4,), "mnist": (28, 28), "cifar10": (32, 32, 3)}
OWN = declared(
    {
        "temperature": [],
        "body.0.weight": [5, 2, 3],
        "body.0.bias": [5],
        "body.2.bias": [4],
        "body.2.weight": [4, 5, 2],
        "w": [3, 4],
        "b": [3],
        "log_std": [3],
    }
)


def reference(key):
    return reference_cases("curation.json", key)[0]


def stored(key):
    [root] = sample(reference("dataset"))
    folder = root / reference("run_folder")[key.partition("/")[0]]
    with lmdb.open(str(folder), readonly=True, lock=False) as store, store.begin() as transaction:
        return np.frombuffer(transaction.get(key.encode()), "<f4").copy()


def random_vectors(layout, *batch):
    return np.random.default_rng(0).normal(0, 0.2, (*batch, layout.size)).astype(np.float32)


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("curation.json", "forward"))
def test_the_policy_is_the_originals(case):
    vector = stored(case["key"])
    assert hashlib.sha256(vector).hexdigest() == case["sha256"]
    variables = to_flax(CARTPOLE, vector)
    mean, std = jax.jit(module_of(CARTPOLE).apply)(variables, np.float32(case["observations"]))
    np.testing.assert_allclose(mean[:, 0], case["action_mean"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(std, case["action_std"], rtol=1e-6)
    assert variables["params"]["log_std"].tolist() == [case["log_std"]]


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("curation.json", "permutation"))
def test_the_permutation_is_the_originals(case):
    vector, chain = stored(reference("forward")["key"]), chain_of(CARTPOLE)
    permute(chain, vector[None, None], [np.array([order]) for order in case["hidden"]])
    assert hashlib.sha256(vector).hexdigest() == case["sha256"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_permuted_network_computes_the_same(name):
    layout, module = LAYOUTS[name], module_of(LAYOUTS[name])
    vectors, chain = random_vectors(layout, 3), chain_of(layout)
    inputs = np.random.default_rng(1).uniform(0, 1 if name == "cartpole" else 255, INPUTS[name])
    moved = vectors.copy()
    permute(chain, moved[None], choose_orders(range(3), chain.widths, 0))
    assert (moved != vectors).mean() > 0.5

    @jax.jit
    @jax.vmap
    def apply(vector):
        variables = to_flax(layout, vector)
        return module.apply(variables, inputs), from_flax(layout, variables)

    (before, same), (after, _) = apply(vectors), apply(moved)
    np.testing.assert_allclose(after, before, atol=1e-5)
    np.testing.assert_array_equal(same, vectors)
    fresh = jax.eval_shape(lambda: module.init(jax.random.key(0), inputs))
    assert jax.eval_shape(functools.partial(from_flax, layout), fresh).shape == (layout.size,)


def test_each_row_has_its_own_orders_and_its_copies_share_them():
    rows, chain = 2 * (BLOCK // OWN.size) + 3, chain_of(OWN)
    assert chain.widths == (5, 4)
    vectors, orders = random_vectors(OWN, 2, rows), choose_orders(range(rows), chain.widths, 0)
    moved = vectors.copy()
    permute(chain, moved, orders, scale=2.0)
    for row in (0, 1, rows // 2, rows - 1):
        p, q = (order[row] for order in orders)
        for before, after in zip(vectors[:, row], moved[:, row], strict=True):
            t, w0, b0, b1, w1, w2, b2, log_std = (
                before[OWN.spans[name]].reshape(shape) for name, shape in OWN.shapes.items()
            )
            expected = t, w0[p], b0[p], b1[q], w1[q][:, p], w2[:, q], b2, log_std
            np.testing.assert_array_equal(after, 2 * np.concatenate(expected, axis=None))


def test_shapes_declared_for_a_known_network_give_its_chain():
    for layout in LAYOUTS.values():
        assert chain_of(declared(layout.shapes)) == chain_of(layout)
    single = declared({"weight": [3, 2], "bias": [3]})
    moved = random_vectors(single, 1, 2)
    permute(chain_of(single), moved, [])
    np.testing.assert_array_equal(moved, random_vectors(single, 1, 2))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (None, "only the sizes"),
        ({"a": [3]}, "none of its tensors"),
        ({"conv.weight": [4, 3, 3, 3], "fc.weight": [2, 64]}, "takes 64 inputs"),
        ({"a.weight": [8, 2], "norm.weight": [8], "b.weight": [1, 8]}, "not a layer's bias"),
        ({"w1": [8, 2], "b1": [8], "gain": [8], "w2": [1, 8]}, "not a layer's bias"),
        ({"pi.0.weight": [8, 2], "pi.2.weight": [2, 8], "v.0.weight": [1, 2]}, "second network"),
    ],
)
def test_a_network_that_may_be_no_chain_is_not_permuted(shapes, cause):
    with pytest.raises(InputError, match=f"{cause}.*permute=False"):
        chain_of(declared(shapes) if shapes else flat_layout([6, 3]))


def test_declared_tensors_take_flaxs_names_and_axes():
    vectors = random_vectors(OWN, 2, 3)
    variables = to_flax(OWN, vectors)
    assert jax.tree.map(lambda x: x.shape[2:], variables["params"]) == {
        "temperature": (),
        "body_0": {"kernel": (3, 2, 5), "bias": (5,)},
        "body_2": {"kernel": (2, 5, 4), "bias": (4,)},
        "w": (3, 4),
        "b": (3,),
        "log_std": (3,),
    }
    for tree in (variables, variables["params"]):
        back = from_flax(OWN, tree)
        assert isinstance(back, np.ndarray)
        np.testing.assert_array_equal(back, vectors)
    sequential = to_flax(declared({"0.weight": [1, 1], "1.weight": [1]}), [2.0, 3.0])
    assert sequential == {"params": {"layers_0": {"kernel": [[2]]}, "layers_1": {"scale": [3]}}}


def test_what_does_not_fit_a_layout_is_refused():
    params = to_flax(OWN, random_vectors(OWN))["params"]
    for cause, attempt in {
        "1,250 numbers": lambda: to_flax(CARTPOLE, np.zeros((1250, 2))),
        "no place for the parameter x": lambda: from_flax(OWN, {**params, "x": np.zeros(1)}),
        "need the parameter b": lambda: from_flax(OWN, {}),
        "w has the shape": lambda: from_flax(OWN, {**params, "w": params["w"].T}),
        "both need": lambda: to_flax(declared({"a": [1], "a.b": [1]}), np.zeros(2)),
        "module of your own": lambda: module_of(OWN),
        "ends in": lambda: module_of(LAYOUTS["cifar10"]).apply({}, np.zeros((3, 32, 32))),
    }.items():
        with pytest.raises(InputError, match=cause):
            attempt()
