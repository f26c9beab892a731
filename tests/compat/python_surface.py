"""The Python package's public names and signatures as a set of facts, a line each."""

import enum
import importlib
import inspect
import pkgutil
import re

import rankwise

PARAMETER = inspect.Parameter
PUBLIC = re.compile(r"__(call|contains|enter|exit|getitem|getattr|init|iter|len|next|setitem)__|[a-zA-Z]\w*")


def _default(value):
    is_plain = isinstance(value, str | bytes | int | float | tuple | None)
    return repr(value) if is_plain else getattr(value, "__name__", type(value).__name__)


def _function_facts(name, function):
    parameters = inspect.signature(function).parameters.values()
    stars = (PARAMETER.VAR_POSITIONAL, PARAMETER.VAR_KEYWORD)
    needed = [each for each in parameters if each.default is each.empty and each.kind not in stars]
    yield f"{name} needs {len(needed)}"
    for position, each in enumerate(parameters):
        default = "" if each.default is each.empty else f"={_default(each.default)}"
        if each.name != "self":
            yield {
                PARAMETER.POSITIONAL_ONLY: f"{name} takes {position}: _{default}",
                PARAMETER.POSITIONAL_OR_KEYWORD: f"{name} takes {position}: {each.name}{default}",
                PARAMETER.VAR_POSITIONAL: f"{name} takes {position}: *",
                PARAMETER.KEYWORD_ONLY: f"{name} takes {each.name}{default}",
                PARAMETER.VAR_KEYWORD: f"{name} takes **",
            }[each.kind]


def _class_facts(name, cls):
    yield f"{name} is a class"
    for base in cls.__mro__[1:-1]:
        if not base.__name__.startswith("_") and base.__module__.startswith(("rankwise", "builtins")):
            yield f"{name} is a {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in cls)
        return
    if issubclass(cls, tuple):
        yield from (f"{name} has field {index}: {field}" for index, field in enumerate(cls._fields))
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rankwise")]
    members = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    for member in filter(PUBLIC.fullmatch, members):
        value = getattr(cls, member, None)
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield from _function_facts(f"{name}.{member}", value)
        else:
            yield f"{name}.{member} exists"


def facts_of(name, value):
    if inspect.isclass(value):
        return set(_class_facts(name, value))
    if inspect.isfunction(value):
        return set(_function_facts(name, value))
    return {f"{name} = {value!r}" if isinstance(value, int | str) else f"{name} exists"}


def facts():
    """A name is public if a module lists it in `__all__`."""
    found = (module.name for module in pkgutil.walk_packages(rankwise.__path__, "rankwise."))
    modules = [rankwise, *(importlib.import_module(name) for name in found if "._" not in name)]
    exported = {
        f"{module.__name__}.{member}": getattr(module, member)
        for module in modules
        for member in getattr(module, "__all__", ())
    }
    known = set()
    for name, value in exported.items():
        home = f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', '')}"
        known |= {f"{name} is {home}"} if home in exported and home != name else facts_of(name, value)
    return known
