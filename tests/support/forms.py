"""Running the forms of another platform on this one."""

from jaxrl_suite.trainer import tracing_for


def under(platform, function):
    """Return `function`, traced with the forms of `platform`."""

    def call(*args):
        with tracing_for(platform):
            return function(*args)

    return call
