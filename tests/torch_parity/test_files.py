"""Files that torch writes are read alike, and torch reads the files that we write."""

import gzip
import io
import sys
from collections import OrderedDict, deque

import numpy as np
import pytest
import torch

from jaxrl_suite.errors import InputError
from jaxrl_suite.torch_io import dumps, load, loads
from jaxrl_suite.torch_io.dtypes import DTYPES
from tests.support.samples import sample

formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class Moments:
    def __init__(self):
        self.mean, self.count = np.arange(6.0).reshape(1, 2, 3), np.float64(7)


class Net(torch.nn.Module):
    def forward(self, x):
        return x + 1


def saved(tree, zipped=True, **options):
    file = io.BytesIO()
    torch.save(tree, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, np.ndarray)
        assert (f"torch.{ours.dtype}", ours.shape) == (str(theirs.dtype), theirs.shape)
        dense = torch.empty(theirs.shape, dtype=theirs.dtype).copy_(theirs.detach())
        assert ours.tobytes() == dense.reshape(-1).view(torch.uint8).numpy().tobytes()
    elif isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        assert isinstance(ours, list) == isinstance(theirs, list)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


def of_every_type():
    return {name: torch.arange(6.0).reshape(2, 3).to(getattr(torch, name)) for name in DTYPES}


@formats
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_types_and_views_are_read(zipped, pack, protocol):
    base, waves = torch.randn(4, 5, 6), torch.randn(3, dtype=torch.complex64)
    tree = {
        "types": of_every_type(),
        "transposed types": [tensor.T[1:] for tensor in of_every_type().values()],
        "views": [base, base.permute(2, 0, 1), base[1:, ::2, 3], base[0, :1].expand(7, 6)],
        "windows": base.flatten().unfold(0, 4, 2),
        "small": (base[1, 2, 3], torch.tensor(2), torch.empty(0, 3), base[4:]),
        "lazy": [waves.conj(), waves.clone().conj().imag, waves[1].conj()],
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "plain": [None, True, -(2**70), 0.5, "é", b"\xff", b"", {1}, 1j, {(1, "a"): 2}],
    }
    assert_same(loads(pack(saved(tree, zipped, pickle_protocol=protocol)), "x.pt"), tree)


@formats
def test_shared_storage_stays_shared(zipped):
    base = torch.zeros(6)
    whole, part = loads(saved([base, base[2::2]], zipped), "x.pt")
    part[:] = 1
    assert whole.tolist() == [0, 0, 1, 0, 1, 0]


@formats
def test_cuda_tags_are_ignored(zipped, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    data = saved(of_every_type(), zipped)
    assert b"cuda:3" in data
    assert_same(loads(data, "x.pt"), of_every_type())


def test_torch_s_small_objects_become_plain():
    tree = [torch.Size([2, 3]), torch.device("cuda:1"), torch.float16]
    assert loads(saved(tree), "x.pt") == [(2, 3), "cuda:1", np.float16]


def test_a_file_without_checksums_is_read():
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        data = saved(of_every_type())
    assert_same(loads(data, "x.pt"), of_every_type())


def test_the_other_byte_order_is_read_as_torch_reads_it(monkeypatch):
    tree = {name: t for name, t in of_every_type().items() if not name.startswith("uint")}
    tree = {name: t for name, t in tree.items() if t.itemsize > 1}
    with monkeypatch.context() as patch:
        patch.setattr(sys, "byteorder", "big")
        data = saved(tree)
    theirs = torch.load(io.BytesIO(data), weights_only=True)
    assert not torch.equal(theirs["int32"], tree["int32"])
    assert_same(loads(data, "x.pt"), theirs)


@formats
def test_a_training_checkpoint_is_read(zipped):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 3)).square().sum().backward()
    optimiser.step()
    states = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
    tree = {"states": states, "moments": Moments(), "recent": deque([1, 2], maxlen=5)}
    data = gzip.compress(saved(tree, zipped, pickle_protocol=4))
    with pytest.raises(InputError, match=r"x\.pt\.gz uses .*Moments"):
        loads(data, "x.pt.gz")
    ours = loads(data, "x.pt.gz", stand_ins=True)
    assert_same(ours["states"], states)
    np.testing.assert_equal(ours["moments"].state, vars(Moments()))
    assert ours["recent"] == [1, 2]


@formats
@pytest.mark.parametrize("module", [Net(), torch.nn.Linear(2, 2)], ids=["own", "torch's"])
def test_a_whole_module_is_refused(module, zipped):
    with pytest.raises(InputError, match=r"whole pickled nn\.Module.*state_dict"):
        loads(saved(module, zipped), "x.pt")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(Net(), torch.ones(1)).save(tmp_path / "x.pt")
    with pytest.raises(InputError, match="TorchScript"):
        load(tmp_path / "x.pt")


def test_a_sparse_tensor_is_refused():
    with pytest.raises(InputError, match="_rebuild_sparse_tensor"):
        loads(saved(torch.eye(2).to_sparse()), "x.pt")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mmap", [False, True])
def test_torch_reads_what_is_written(tmp_path, mmap):
    grid = np.arange(24.0).reshape(2, 3, 4)
    tree = {
        "types": OrderedDict((name, grid.astype(dtype)) for name, dtype in DTYPES.items()),
        "layouts": [grid.T, grid[:, ::-2], np.array(3), np.zeros((2, 0, 3), np.float32)],
        "plain": (None, False, 7, -(2**31) - 1, 2**70, 0.5, "é", [], (), {3: {}}),
    }
    (tmp_path / "x.pt").write_bytes(dumps(tree))
    theirs = torch.load(tmp_path / "x.pt", weights_only=True, mmap=mmap)
    assert_same(tree, theirs)
    assert type(theirs["types"]) is OrderedDict
    assert all(tensor.is_contiguous() for tensor in theirs["layouts"])


def test_a_state_dict_goes_there_and_back():
    source, target = (torch.nn.Sequential(torch.nn.BatchNorm1d(3)) for _ in range(2))
    source(torch.randn(4, 3))
    ours = loads(saved(source.state_dict()), "x.pt")
    target.load_state_dict(torch.load(io.BytesIO(dumps(ours)), weights_only=True))
    assert_same(ours, target.state_dict())


def test_published_files_are_read_as_torch_reads_them():
    for path in sample("**/*.pt"):
        assert_same(load(path), torch.load(path, map_location="cpu", weights_only=True))
