import io
import pickle
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.torch_io import AsNumPy, StandIn, dumps, loads
from jaxrl_suite.torch_io.dtypes import DTYPES

GRID = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("name", DTYPES)
def test_arrays_come_back(name):
    grid = GRID.astype(DTYPES[name])
    arrays = [grid, grid.T, grid[:, ::-2], grid[1, 1, 1, ...], grid[:, :0]]
    for got, array in zip(loads(dumps(arrays), "x.pt"), arrays, strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_plain_values_come_back_in_order():
    tree = {"z": [None, True, 2**31, -(2**31), -(2**70)], 3: (0.5, "é", {}, [], ()), "a": 1}
    assert repr(loads(dumps(tree), "x.pt")) == repr(tree)


def test_other_arrays_and_scalars_are_converted():
    jax, swapped, scalar = loads(dumps([jnp.ones(2), GRID.astype(">f4"), np.int8(3)]), "x.pt")
    np.testing.assert_array_equal(jax, np.ones(2, "f4"), strict=True)
    np.testing.assert_array_equal(swapped, GRID.astype("f4"), strict=True)
    assert (type(scalar), scalar) == (int, 3)


def test_bytes_depend_on_values_alone():
    data = dumps([GRID, GRID])
    assert data == dumps([GRID.copy(), np.asfortranarray(GRID)])
    records = zipfile.ZipFile(io.BytesIO(data)).infolist()
    assert {record.date_time for record in records} == {(1980, 1, 1, 0, 0, 0)}
    assert data.index(GRID.tobytes()) % 64 == 0


@pytest.mark.parametrize("value", [object(), np.array([None]), np.array(["a"])])
def test_other_values_are_refused(value):
    with pytest.raises(TypeError, match="cannot hold"):
        dumps({"a": value})


def test_objects_and_numpy_arrays_unpickle_as_themselves():
    state = {"grid": AsNumPy(GRID.T), "one": AsNumPy(np.array(2, "i4"))}
    tree = [StandIn("argparse.Namespace", state=state), StandIn("collections.deque", ([1], 5))]
    found, queue = pickle.loads(zipfile.ZipFile(io.BytesIO(dumps(tree))).read("archive/data.pkl"))
    np.testing.assert_array_equal(found.grid, GRID.T, strict=True)
    np.testing.assert_array_equal(found.one, np.array(2, "i4"), strict=True)
    assert (type(found).__name__, list(queue), queue.maxlen) == ("Namespace", [1], 5)
