import gzip
import pickle
import subprocess
import sys
import zipfile
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from jaxrl_suite.torch_io import StandIn, load, loads
from tests.support.samples import sample
from tests.torch_io.files import FLOATS, archive, call, group, legacy, literal, tensor, zipped

formats = pytest.mark.parametrize("container", [zipped, legacy])


def pickled(tree, protocol):
    return archive({"root/data.pkl": pickle.dumps(tree, protocol)})


@formats
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_views_of_one_storage(container, pack):
    layouts = [(), (1, (2, 3), (1, 4)), (2, (3, 2), (0, 1)), (11, (), ()), (12, (0, 2), (2, 1))]
    data = pack(container(group(*(tensor(*layout) for layout in layouts))))
    whole, strided, expanded, scalar, empty = loads(data, "x.pt")
    np.testing.assert_array_equal(whole, FLOATS, strict=True)
    assert strided.tolist() == [[1, 5, 9], [2, 6, 10]]
    assert expanded.tolist() == [[2, 3]] * 3
    assert (scalar.shape, scalar, empty.shape) == ((), 11, (0, 2))
    whole[1] = -1
    assert strided[0, 0] == -1


@formats
@pytest.mark.parametrize(
    ("kind", "dtype"), [("Half", np.float16), ("BFloat16", ml_dtypes.bfloat16), ("Bool", bool)]
)
def test_element_types(container, kind, dtype):
    values = FLOATS.astype(dtype)
    got = loads(container(tensor(kind=kind), values), "x.pt")
    np.testing.assert_array_equal(got, values, strict=True)


@pytest.mark.parametrize(("kind", "code"), [("Float", "f4"), ("ComplexDouble", "c16")])
def test_big_endian(kind, code):
    data = zipped(tensor(kind=kind), FLOATS.astype(f">{code}"), byteorder=b"big")
    np.testing.assert_array_equal(loads(data, "x.pt"), FLOATS.astype(code), strict=True)


def test_a_parameter_in_a_deflated_archive():
    body = call("torch._utils._rebuild_parameter", tensor(), literal(True), literal(None))
    data = zipped(body, compression=zipfile.ZIP_DEFLATED)
    np.testing.assert_array_equal(loads(data, "x.pt"), FLOATS)


def test_a_legacy_storage_that_is_part_of_another():
    data = legacy(tensor(1, (2,), view=[("1", 4, 3)]))
    assert loads(data, "x.pt").tolist() == [5, 6]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_and_python_values(protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    arrays = [grid, grid.T, grid.transpose(1, 0, 2), grid[:0], grid > 3, np.array(["ab", "c"])]
    scalars = [np.float32(0.5), np.int64(-3), np.True_, np.str_("é"), np.str_("")]
    plain = [None, 2**80, "é", b"\xff", b"", 1j, {1}, frozenset({2}), {(1, "a"): ()}]
    state = OrderedDict(b=1, a=deque([1, 2], maxlen=3))
    state._metadata = {"": {"version": 1}}
    got = loads(pickled([arrays, scalars, plain, state, grid, grid.astype(">i4")], protocol), "x")
    for ours, theirs in zip(got[0] + got[1], arrays + scalars, strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert got[2] == plain
    assert list(got[3].items()) == [("b", 1), ("a", [1, 2])]
    assert got[4] is got[0][0]
    np.testing.assert_array_equal(got[5], grid.astype("i4"), strict=True)


def test_numpy_1_s_names():
    data = pickle.dumps(FLOATS, 2).replace(b"numpy._core", b"numpy.core")
    np.testing.assert_array_equal(loads(archive({"root/data.pkl": data}), "x.pt"), FLOATS)


@pytest.mark.parametrize("protocol", [2, 4])
def test_stand_ins_keep_what_other_objects_held(protocol):
    tree = [SimpleNamespace(mean=FLOATS), defaultdict(list, a=[1]), np.array([None]), np.ones(1)]
    moments, log, objects, after = loads(pickled(tree, protocol), "x.pt", stand_ins=True)
    assert moments.name == "types.SimpleNamespace"
    np.testing.assert_array_equal(moments.state["mean"], FLOATS)
    assert log.items == [("a", [1])]
    assert isinstance(objects, StandIn)
    assert after.tolist() == [1]


def test_published_files():
    for path in sample("evolution/**/*.pt"):
        [(key, vector)] = load(path).items()
        size = 1239 if "biped" in path.name else 13943
        assert (key, vector.dtype, vector.shape) == ("0", np.float32, (size,))
        assert vector.tobytes() in path.read_bytes()
    for path in sample("ensemble/*.pt"):
        weights = load(path)
        assert len(weights) == 52
        assert all(np.isfinite(array).all() for array in weights.values())


def test_neither_torch_nor_jax_is_imported():
    code = "import sys, jaxrl_suite.torch_io; assert not {'torch', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
