"""Cost matrices as people save them, and the refusal of those that carry no bound."""

import io
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib import format as npy

from jaxrl_suite.errors import InputError
from jaxrl_suite.pac_bayes.certificate import certify_costs
from jaxrl_suite.pac_bayes.matrices import check_costs, read_costs

COSTS = np.array([[0, 0.25, 1], [0.5, 1, 0]])


def written(write, *args, **options):
    file = io.BytesIO()
    write(file, *args, **options)
    return file.getvalue()


def claiming(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return written(npy.write_array_header_1_0, header) + COSTS.tobytes()


def read(content):
    Path("C.npy").write_bytes(content)
    return read_costs("C.npy")


def with_entries(value):
    costs = COSTS.copy()
    costs[0, 2] = costs[1, 0] = value
    return costs


WHOLE = written(np.save, COSTS)
BAD_ARRAYS = {
    r"not 2-D: its shape is \(3,\).*costs\[:, None\]": COSTS[0],
    r"not 2-D: its shape is \(\)": np.float32(0.5),
    r"not 2-D: its shape is \(1, 2, 3\)": COSTS[None],
    r"empty: its shape is \(0, 3\)": COSTS[:0],
    r"empty: its shape is \(2, 0\)": COSTS[:, :0],
    "complex numbers": COSTS + 0j,
    "text, not numbers": COSTS.astype(str),
    "Python objects, not numbers": COSTS.astype(object),
    "timedelta64.* not numbers": np.zeros((2, 3), "m8[s]"),
    "'cost'.* not numbers": np.zeros((2, 3), [("cost", "f4")]),
    "NaN or infinite costs: 2 of 6.* nan in row 0, column 2.*the cost 1": with_entries(np.nan),
    "NaN or infinite costs: 2 of 6.* -inf in row 0, column 2": with_entries(-np.inf),
    r"outside \[0, 1\]: 2 of 6.* 1.000000001 in row 0, column 2.*Clip": with_entries(1 + 1e-9),
    r"outside \[0, 1\].* -0.1 in row 0, column 2": np.asfortranarray(with_entries(-0.1)),
}
BAD_FILES = {
    "empty": (b"", "an empty file"),
    "text": (b"0.1,0.2\n0.3,0.4\n", "not a .npy file.*loadtxt"),
    "pickle": (pickle.dumps(COSTS), "not a .npy file"),
    "npz": (written(np.savez, costs=COSTS), "zip archive"),
    "cut": (WHOLE[:-8], "cut short.* 48 bytes, and 40 follow"),
    "huge": (claiming((10**12, 10**12)), "cut short"),
    "negative": (claiming((-2, -3)), r"its shape is \(-2, -3\)"),
    "appended": (WHOLE + WHOLE, "more than one array"),
    "version": (WHOLE[:6] + b"\x09" + WHOLE[7:], "header that is damaged"),
    "brackets": (WHOLE.replace(b"}", b"("), "header that is damaged"),
}


@pytest.mark.parametrize("dtype", ["?", "u1", ">i8", "f2", "f4", ">f4", ">f8", "g"])
@pytest.mark.parametrize("order", "CF")
def test_every_real_type_and_order_is_read(dtype, order):
    saved = COSTS.astype(dtype, order)
    costs = read(written(np.save, saved))
    np.testing.assert_array_equal(costs, saved.astype(np.float64), strict=True)
    assert costs.flags.writeable


@pytest.mark.parametrize("major", [1, 2, 3])
def test_every_version_of_the_format_is_read(major):
    np.testing.assert_array_equal(read(written(npy.write_array, COSTS, (major, 0))), COSTS)


@pytest.mark.parametrize("costs", [COSTS.tolist(), COSTS.astype(ml_dtypes.bfloat16)])
def test_lists_and_bfloat16_are_accepted(costs):
    np.testing.assert_array_equal(check_costs(costs, "mine"), COSTS, strict=True)


@pytest.mark.parametrize("message", BAD_ARRAYS)
def test_a_bad_array_is_refused_by_source_and_cause(message):
    bad = BAD_ARRAYS[message]
    with pytest.raises(InputError, match=f"^costs .*{message}"):
        certify_costs(bad)
    with pytest.raises(InputError, match=f"^test_costs .*{message}"):
        certify_costs(COSTS, bad)
    with pytest.raises(InputError, match=f"^C.npy .*{message}"):
        read(written(np.save, bad))


def test_ragged_rows_are_refused():
    with pytest.raises(InputError, match="mine is not an array with rows of one length"):
        check_costs([[0.1, 0.2], [0.3]], "mine")


def test_test_costs_of_other_policies_are_refused():
    with pytest.raises(InputError, match="different numbers of columns, 3 and 2"):
        certify_costs(COSTS, COSTS.T)


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_by_name_and_cause(name):
    content, message = BAD_FILES[name]
    with pytest.raises(InputError, match=f"^C.npy .*{message}"):
        read(content)


def test_a_file_cut_anywhere_is_refused():
    for length in range(len(WHOLE)):
        with pytest.raises(InputError):
            read(WHOLE[:length])


@pytest.mark.parametrize(("path", "message"), [("none.npy", "No such file"), (".", "is a folder")])
def test_a_path_that_is_no_file_is_refused(path, message):
    with pytest.raises(InputError, match=f"Cannot read {path}: .*{message}"):
        read_costs(path)


def test_objects_in_a_file_are_never_unpickled():
    class Trace:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    with pytest.raises(InputError, match="Python objects"):
        read(written(np.save, np.array([[Trace()]])))
    assert not Path("unpickled").exists()
