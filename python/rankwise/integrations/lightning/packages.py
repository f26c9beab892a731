"""`lightning.pytorch` and `pytorch_lightning` are one code with separate classes. A script may have both."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from typing import Any, NamedTuple

from rankwise.errors import UnsupportedError


class Package(NamedTuple):
    name: str

    def load(self, module: str = "") -> Any:
        return importlib.import_module(f"{self.name}.{module}".rstrip("."))


_PACKAGES = [Package("lightning.pytorch"), Package("pytorch_lightning")]


def in_use() -> list[Package]:
    """Those that have been imported, or else the first that is installed."""
    imported = [package for package in _PACKAGES if package.name in sys.modules]
    installed = (package for package in _PACKAGES if importlib.util.find_spec(package.name.split(".")[0]))
    if not (found := imported or list(installed)[:1]):
        raise ModuleNotFoundError("Lightning is not installed; install rankwise[lightning]", name="lightning")
    return found


def of(value: object) -> Package:
    """The one that this class, or this object's, comes from."""
    for kind in (value if isinstance(value, type) else type(value)).__mro__:
        for package in _PACKAGES:
            if kind.__module__.startswith(f"{package.name}."):
                return package
    raise UnsupportedError(
        f"a {type(value).__qualname__} is not Lightning's; use the strategy with its Trainer"
    )


def register(strategy: type) -> None:
    """Have either package's trainer accept it."""
    for package in in_use():
        package.load("strategies").Strategy.register(strategy)


def plain(strategy: type) -> type:
    """The inverse of `within`."""
    found: type = vars(strategy).get("_plain", strategy)
    return found


@functools.cache
def within(strategy: type, package: Package) -> Any:
    """The strategy's class, over that package's `DDPStrategy`."""
    if (ours := plain(strategy)) is not strategy:
        return within(ours, package)
    base = package.load("strategies").DDPStrategy
    return type(base)(ours.__name__, (ours, base), {"_plain": ours, "__module__": ours.__module__})


def blank(strategy: type, package: str) -> Any:
    """For pickle, which cannot find the classes that `within` makes."""
    return object.__new__(within(strategy, Package(package)))
