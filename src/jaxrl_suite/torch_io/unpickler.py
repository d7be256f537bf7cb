"""A pickle interpreter that builds plain data and nothing else.

`pickle.Unpickler` can restrict which globals are found, but not what a file then does to them:
it sets attributes and calls methods on any object in reach. This one imports nothing, calls only
the allow-list's functions, and changes only containers that it made.
"""

import pickletools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from jaxrl_suite.io.limits import Refusal, require
from jaxrl_suite.torch_io.allowed import TORCH, AllowList, Pending, Unsupported, checked_key
from jaxrl_suite.torch_io.limits import Allowance

_LITERALS = frozenset(
    op.name
    for op in pickletools.opcodes
    if re.search("INT|LONG[14]?$|FLOAT|STRING|UNICODE|BYTES", op.name)
)
_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}


@dataclass(eq=False)
class StandIn:
    """An inert record of an object whose class is not on the allow-list."""

    name: str
    args: tuple[Any, ...] = field(default=(), repr=False)
    state: Any = field(default=None, repr=False)  # For most classes, the dict of attributes.
    items: list[Any] = field(default_factory=list, repr=False)  # Elements, or (key, value) pairs.


@dataclass(frozen=True)
class Global:
    """The name of a function or a class."""

    name: str


@dataclass
class Unpickler:
    """Reads pickles. `persistent` turns a persistent id into a storage."""

    persistent: Callable[[Any], Any]
    allowance: Allowance
    stand_ins: bool = False
    allowed: AllowList = TORCH
    max_instructions: int = sys.maxsize

    def load(self, file: IO[bytes]) -> Any:
        """Read one pickle, and leave `file` just after it."""
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        for count, (op, arg, _) in enumerate(pickletools.genops(file)):
            if count >= self.max_instructions:
                raise Refusal(
                    f"has a pickle with too many instructions: over {self.max_instructions:,}. "
                    "If it is not damaged, save long lists as arrays."
                )
            self._step(op.name, arg)
        require(len(self._stack) == 1 and not self._outer, "its pickle is incomplete")
        return self._stack[0]

    def _step(self, op: str, arg: Any) -> None:
        stack = self._stack
        match op:
            case _ if op in _LITERALS:
                stack.append(arg)
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                slot = len(self._memo) if arg is None else arg
                self._memo[slot] = stack[-1]
                if isinstance(stack[-1], Pending):
                    stack[-1].slots.append(slot)
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[arg])
            case _ if op in _SINGLETONS:
                stack.append(_SINGLETONS[op])
            case _ if op in _EMPTY:
                stack.append(_EMPTY[op]())
            case "BYTEARRAY8":
                stack.append(bytes(arg))
            case "MARK":
                self._outer.append(stack)
                self._stack = []
            case "TUPLE" | "FROZENSET" | "APPENDS" | "ADDITEMS" | "SETITEMS" | "POP_MARK":
                self._stack = self._outer.pop()
                self._collect(op, stack)
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._collect("TUPLE", self._pop(int(op[-1])))
            case "APPEND":
                self._collect("APPENDS", self._pop(1))
            case "SETITEM":
                self._collect("SETITEMS", self._pop(2))
            case "POP":
                stack.pop()
            case "GLOBAL":
                stack.append(self._find(*arg.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self._find(*self._pop(2)))
            case "REDUCE" | "NEWOBJ":
                stack.append(self._call(*self._pop(2)))
            case "NEWOBJ_EX":
                target, args, keywords = self._pop(3)
                stack.append(self._call(target, (*args, keywords)))
            case "BUILD":
                stack.append(self._build(*self._pop(2)))
            case "BINPERSID":
                stack.append(self.persistent(stack.pop()))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"its pickle has the unexpected instruction {op}")

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _collect(self, op: str, items: list[Any]) -> None:
        if op == "SETITEMS":
            items = list(zip(map(checked_key, items[::2]), items[1::2], strict=True))
        match op, self._stack[-1] if self._stack else None:
            case "TUPLE", _:
                self._stack.append(tuple(items))
            case "FROZENSET", _:
                self._stack.append(frozenset(map(checked_key, items)))
            case "POP_MARK", _:
                pass
            case ("APPENDS", list(target)) | (_, StandIn(items=target)):
                target.extend(items)
            case "ADDITEMS", set(members):
                members.update(map(checked_key, items))
            case "SETITEMS", dict(mapping):
                mapping.update(items)
            case _:
                raise ValueError("its pickle adds to something that is not a collection")

    def _find(self, module: Any, name: Any) -> Any:
        valid = isinstance(module, str) and isinstance(name, str)
        require(valid and len(module) + len(name) < 1000, "a global's name is invalid")
        # Python 2's and NumPy 1's names.
        module = re.sub(r"^numpy\.core\b", "numpy._core", module)
        name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if name in self.allowed.constants:
            return self.allowed.constants[name]
        if name in self.allowed.functions or name in self.allowed.tensors or self.stand_ins:
            return Global(name)
        raise Unsupported(name)

    def _call(self, target: Any, args: Any) -> Any:
        require(isinstance(args, tuple), "a call's arguments are invalid")
        if isinstance(target, StandIn):
            return StandIn(target.name, args)
        require(isinstance(target, Global), "its pickle calls something that is not a function")
        return self._run(target.name, self.allowed.functions.get(target.name), args)

    def _run(self, name: str, function: Callable[..., Any] | None, args: tuple[Any, ...]) -> Any:
        # A function may copy its arguments, and a pickle may pass the same ones many times.
        self.allowance.spend(sum(map(sys.getsizeof, (args, *args))))
        try:
            if name in self.allowed.tensors:
                return self.allowed.tensors[name](self.allowance, *args)
            if function is not None:
                return function(*args)
        except Unsupported:
            if not self.stand_ins:
                raise
        return StandIn(name, args)

    def _build(self, target: Any, state: Any) -> Any:
        if isinstance(target, Pending):
            require(isinstance(state, tuple), "an array's state is invalid")
            made = self._run("numpy.ndarray", target.finish, state)
            while target.slots:
                self._memo[target.slots.pop()] = made
            return made
        if isinstance(target, StandIn):
            target.state = state
        else:
            # A state dict's only attribute is `_metadata`, the versions of its modules.
            require(isinstance(target, dict), "its pickle sets attributes where it may not")
        return target
