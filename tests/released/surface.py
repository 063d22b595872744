"""What a release offers to programs: its names, signatures and flags, as plain data."""

import inspect

import fastml
from fastml._cli import arguments

MODULES = ("compat", "geometry", "kernels", "plot")


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    """The parameters of every public function, class and method that is fastml's own."""
    found = {}
    for module in (fastml, *(getattr(fastml, name) for name in MODULES)):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                found[path] = []
            elif callable(value):
                found[path] = parameters(value)
            for member, method in inspect.getmembers(value, inspect.isfunction):
                if inspect.isclass(value) and member[0] != "_" and "fastml" in method.__module__:
                    found[f"{path}.{member}"] = parameters(method)
    return found


def flags():
    """Each command's arguments: whether one is required, its count of values and its choices."""
    (commands,) = arguments.parser()._subparsers._group_actions
    return {
        f"{command} {name}": [action.required, action.nargs, list(action.choices or [])]
        for command, parser in commands.choices.items()
        for action in parser._actions
        for name in action.option_strings or [action.dest]
    }
