"""Torch files put together piece by piece, so that tests can also make wrong ones."""

import io
import pickle
import zipfile

import numpy as np

FLOATS = np.arange(12, dtype="<f4")


def literal(value):
    return pickle.dumps(value, 2)[2:-1]


def named(name):
    module, _, attribute = name.rpartition(".")
    return f"c{module}\n{attribute}\n".encode()


def group(*items):
    return b"(" + b"".join(items) + b"t"


def call(name, *args):
    return named(name) + group(*args) + b"R"


def tensor(offset=0, shape=(12,), strides=(1,), kind="Float", count=12, view=()):
    fields = map(literal, ("0", "cuda:0", count, *view))
    storage = group(literal("storage"), named(f"torch.{kind}Storage"), *fields) + b"Q"
    layout = map(literal, (offset, shape, strides, False, None))
    return call("torch._utils._rebuild_tensor_v2", storage, *layout)


def archive(records, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as opened:
        for name, data in records.items():
            opened.writestr(name, data)
    return file.getvalue()


def zipped(body, storage=FLOATS, compression=zipfile.ZIP_STORED, **more):
    records = {"data.pkl": b"\x80\x02" + body + b".", "data/0": storage.tobytes(), **more}
    return archive({f"root/{name}": data for name, data in records.items()}, compression)


def legacy(body, storage=FLOATS):
    head = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    tail = pickle.dumps(["0"], 2) + storage.size.to_bytes(8, "little") + storage.tobytes()
    return head + b"\x80\x02" + body + b"." + tail
