"""Messages between the parent and a worker: a length, then a pickle.

None is a bare length of 0. It asks for a step and reports success, so a step pickles nothing.
"""

import pickle
import socket
from collections.abc import Callable
from typing import Any

_HEADER = 8
_NOTHING = bytes(_HEADER)


def pack(message: Any) -> bytes:
    """Frame a message."""
    if message is None:
        return _NOTHING
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(_HEADER, "little") + body


def receive(line: socket.socket, on_silence: Callable[[], None] = lambda: None) -> Any:
    """Read one message, or raise `EOFError`. `on_silence` is called each time `line` times out."""
    size = int.from_bytes(_read(line, _HEADER, on_silence), "little")
    return pickle.loads(_read(line, size, on_silence)) if size else None


def _read(line: socket.socket, size: int, on_silence: Callable[[], None]) -> bytearray:
    data = bytearray()
    while len(data) < size:
        try:
            piece = line.recv(size - len(data))
        except TimeoutError:
            on_silence()
            continue
        if not piece:
            raise EOFError
        data += piece
    return data
