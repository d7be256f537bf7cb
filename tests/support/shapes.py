"""Checks each call in the package against its annotated shapes and dtypes.

jaxtyping's own hook checks every type of every function, which would slow the tests. This one
wraps only the functions that annotate an array, and lets NumPy's stand for JAX's.
"""

import functools
import importlib.machinery
import inspect
import sys
import typing

import jaxtyping

PACKAGE = "jaxrl_suite"


def install():
    """Check the modules that are imported from now on."""
    sys.meta_path.insert(0, _Finder)


def checked(function):
    """Wrap a function, if it annotates any array."""
    shapes = {
        name: shape for name, hint in function.__annotations__.items() if (shape := _shape(hint))
    }
    if not shapes:
        return function
    signature = inspect.signature(function)

    def check(name, value):
        if name in shapes and hasattr(value, "shape") and not isinstance(value, shapes[name]):
            fail(function, name, value, shapes[name])

    @functools.wraps(function)
    def checking(*args, **kwargs):
        result = function(*args, **kwargs)  # First, so that its own refusal of bad input is tested.
        with jaxtyping.jaxtyped("context"):
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                check(name, value)
            check("return", result)
        return result

    return checking


def fail(function, name, value, shape):
    where = f"{function.__module__}.{function.__qualname__}"
    raise AssertionError(f"In {where}, {name} is {value.dtype}{list(value.shape)}, not {shape}.")


def _shape(hint):
    options = [each for each in typing.get_args(hint) if each is not type(None)]
    if len(options) == 1 and type(None) in typing.get_args(hint):
        [hint] = options
    if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray):
        return hint.dtype[typing.Any, hint.dim_str]
    return None


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        classes = [x for x in vars(module).values() if inspect.isclass(x)]
        for owner in (module, *(x for x in classes if x.__module__ == module.__name__)):
            for name, value in list(vars(owner).items()):
                is_own = inspect.isfunction(value) and value.__module__ == module.__name__
                # A dataclass holds a batch of states as readily as one, so its fields are left out.
                if is_own and name != "__init__" and (wrapped := checked(value)) is not value:
                    setattr(owner, name, wrapped)


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if not name.startswith(f"{PACKAGE}."):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.has_location:
            spec.loader = _Loader(name, spec.origin)
        return spec
