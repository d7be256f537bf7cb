import contextlib
import gzip
import pickle
import random
import zipfile

import numpy as np
import pytest

from jaxrl_suite.errors import InputError
from jaxrl_suite.torch_io import limits, load, loads
from tests.torch_io.files import (
    FLOATS,
    archive,
    call,
    group,
    legacy,
    literal,
    named,
    tensor,
    zipped,
)

formats = pytest.mark.parametrize("container", [zipped, legacy])
FOREIGN = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "HTML page": b"\n\n<!DOCTYPE html><html></html>",
    "neither the zip nor the legacy": pickle.dumps({"a": 1}),
    ".npz archive": archive({"a.npy": b""}),
    "without data.pkl": archive({"notes.txt": b""}),
    "such as 'policy.pth'": archive({"data": b"", "policy.pth": b""}),
    "TorchScript": archive({"m/data.pkl": b"", "m/constants.pkl": b""}),
    "whole pickled nn.Module": zipped(call("__main__.Net") + literal({"_forward_hooks": {}})),
    "data/0 is missing": archive({"m/data.pkl": tensor() + b"."}),
    "byte order": zipped(tensor(), byteorder=b"middle"),
    "unknown compression": zipped(tensor(), compression=zipfile.ZIP_BZIP2),
    "CRC": zipped(tensor()).replace(FLOATS.tobytes(), FLOATS[::-1].tobytes()),
    "numpy.dtype('O8')": zipped(literal(np.array([None]))),
    "numpy.dtype('V8')": zipped(literal(np.zeros(1, [("a", object)]))),
    r"a.b\n\x1b": zipped(literal("a") + literal("b\n\x1b") + b"\x93"),
}


def refusal(data, **options):
    with pytest.raises(InputError) as caught:
        loads(data, "x.pt", **options)
    message = str(caught.value)
    assert message.startswith("x.pt ")
    assert message.isprintable()
    assert ". " in message, "a remedy follows the cause"
    return message


@pytest.mark.parametrize("cause", FOREIGN)
def test_a_foreign_file(cause):
    assert cause in refusal(FOREIGN[cause])


def test_a_path_that_is_no_file(tmp_path):
    (tmp_path / "file").touch()
    for name, cause in [("x.pt", "does not exist"), ("", "is a folder"), ("file/x", "cannot be")]:
        with pytest.raises(InputError) as caught:
            load(tmp_path / name)
        assert str(caught.value).startswith(f"{tmp_path / name} {cause}")


@formats
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_cut_anywhere(container, pack):
    data = pack(container(tensor()))
    for length in range(len(data)):
        assert "cut short" in refusal(data[:length]) or length < 14


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_random_damage_gives_no_other_error():
    rng = random.Random(0)
    data = legacy(group(tensor(1, (2, 3), (1, 4)), literal({"a": [np.ones(2), np.int8(1)]})))
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        with contextlib.suppress(InputError):
            loads(bytes(damaged), "x.pt")


@formats
@pytest.mark.parametrize(
    "layout",
    [
        {"offset": 1},
        {"offset": -1},
        {"offset": 12, "shape": (), "strides": ()},
        {"shape": (13,)},
        {"shape": (-1,)},
        {"shape": (2.0,)},
        {"shape": (3, 4)},
        {"strides": (-1,)},
        {"shape": (5,), "strides": (2**62,)},
        {"count": 13},
        {"count": 2**50},
        {"kind": "Double"},
        {"view": [("1", 1, 12)]},
        {"view": [("1", 1, 11)]},
    ],
    ids=str,
)
def test_a_tensor_stays_inside_its_storage(container, layout):
    assert "damaged" in refusal(container(tensor(**layout)))


def test_another_global_is_never_called(tmp_path):
    data = zipped(call("os.mkdir", literal(str(tmp_path / "made"))))
    assert "uses os.mkdir" in refusal(data)
    assert loads(data, "x.pt", stand_ins=True).name == "os.mkdir"
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("stand_ins", [False, True])
@pytest.mark.parametrize(
    "change",
    [literal({"name": "x"}) + b"b", literal(0) + literal(1) + b"s", literal(1) + b"a"],
    ids=["build", "set item", "append"],
)
@pytest.mark.parametrize(
    "target",
    [named("collections.OrderedDict"), named("torch.float32"), tensor(), literal(np.ones(2))],
    ids=["function", "type", "tensor", "array"],
)
def test_only_containers_can_be_changed(target, change, stand_ins):
    assert "damaged" in refusal(zipped(target + change), stand_ins=stand_ins)


def test_the_array_class_cannot_be_called():
    assert "not a function" in refusal(zipped(call("numpy.ndarray", literal((2,)), literal("O"))))


def test_a_deeply_nested_key():
    assert "key is too large" in refusal(zipped(b"})" + b"\x85" * 1000 + b"Ns"))


def test_expansion_is_limited(monkeypatch):
    assert "more than 4 GiB" in refusal(zipped(tensor(shape=(2**31,), strides=(0,))))
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    body, zeros = tensor(count=10_000), np.zeros(10_000, "f4")
    assert loads(zipped(body, zeros), "x.pt").shape == (12,)
    assert "expands" in refusal(gzip.compress(zipped(body, zeros)))
    assert "expands" in refusal(zipped(body, zeros, zipfile.ZIP_DEFLATED))
    copies = group(literal("x" * 1000), *[call("_codecs.encode", b"h\0")] * 20)
    assert "expands" in refusal(zipped(copies))
