"""Imports the module that implements each name in `scorenorm.options`."""

import importlib
from types import ModuleType
from typing import Any, get_args


def import_named_modules(package: str, names: object) -> dict[Any, ModuleType]:
    """Return the submodule of `package` for each value of the `Literal` type `names`."""
    return {name: importlib.import_module(f"{package}.{name.replace('-', '_')}") for name in get_args(names)}
