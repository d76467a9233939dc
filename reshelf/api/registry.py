"""Lookup of components by built-in name, entry point or `package.module:Class` path."""

import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields
from functools import cache, cached_property
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from reshelf.api.parameters import Component
from reshelf.errors import ComponentNotFoundError, InputError
from reshelf.events.validation import convert_fields

T = TypeVar("T", bound=Component)

_is_import_allowed = ContextVar("is_import_allowed", default=False)
_read_entry_points = cache(entry_points)


@contextmanager
def allow_imports() -> Iterator[None]:
    """Let registries import the `package.module:Class` paths that the block looks up.

    Only `reshelf.toml` is read under it, so neither a request nor a stored model can cause an import.
    """
    token = _is_import_allowed.set(True)
    try:
        yield
    finally:
        _is_import_allowed.reset(token)


class Registry(Generic[T]):
    """The classes of one kind of component. Iteration yields the names of the built-in ones and the entry points.

    Args:
        kind: The component's noun in error messages.
        base_class: Every class must derive from it.
        entry_point_group: Installed packages register further names in this group. Built-in names take precedence.
        builtin_paths: A `module:Class` path by name. Strings let a component import its own registry without a cycle.
    """

    def __init__(
        self, kind: str, base_class: type[Any], entry_point_group: str, builtin_paths: Mapping[str, str]
    ) -> None:
        self._kind, self._base_class = kind, base_class
        self._entry_point_group, self._builtin_paths = entry_point_group, builtin_paths
        self._classes: dict[str, type[T]] = {}
        self._import_errors: dict[str, str] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def import_classes(self) -> None:
        """Import every named class. A broken entry point raises only when its name is used."""
        for name in self._paths:
            self._import_class(name)

    def get_class(self, method: object) -> type[T]:
        if not isinstance(method, str) or not (method in self._paths or ":" in method):
            raise ComponentNotFoundError(f"{method!r} is not a {self._kind}: expected one of {', '.join(self)}")
        if method in self._builtin_paths or _is_import_allowed.get():
            self._import_class(method)
        if method not in self._classes:
            reason = self._import_errors.get(method, "reshelf.toml does not name it")
            raise ComponentNotFoundError(f"cannot load the {self._kind} plug-in {method!r}: {reason}")
        return self._classes[method]

    def create_component(self, table: Mapping[str, Any], default_method: str | None = None) -> T:
        """Create a component from a table of `method` and parameters, which its dataclass fields validate."""
        parameters = dict(table)
        method = parameters.pop("method", default_method)
        component_class = self.get_class(method)
        field_names = [field.name for field in fields(component_class)]
        if unknown := set(parameters) - set(field_names):
            accepted = ", ".join(field_names) or "none"
            raise InputError(f"{method} has no parameter {min(unknown)!r}: it takes {accepted}")
        try:
            component = convert_fields(parameters, component_class)
        except InputError as error:
            # msgspec wraps what `__post_init__` raises, which is where a hybrid creates its members.
            is_missing = isinstance(getattr(error.__context__, "__cause__", None), ComponentNotFoundError)
            raise (ComponentNotFoundError if is_missing else InputError)(f"{method}: {error}") from None
        if "columns" in inspect.get_annotations(self._base_class):
            _check_columns(method, getattr(component, "columns", None))
        return component

    @cached_property
    def _paths(self) -> dict[str, str]:
        plugins = _read_entry_points().select(group=self._entry_point_group)
        return {**self._builtin_paths, **{p.name: p.value for p in plugins if p.name not in self._builtin_paths}}

    def _import_class(self, method: str) -> None:
        if method in self._classes:
            return
        try:
            found = pkgutil.resolve_name(self._paths.get(method, method))
            if not (isinstance(found, type) and issubclass(found, self._base_class)):
                raise TypeError(f"expected a subclass of reshelf.{self._base_class.__name__}")
            if abstract_methods := getattr(found, "__abstractmethods__", ()):
                raise TypeError(f"it does not implement {', '.join(sorted(abstract_methods))}")
            _check_fields(found)
        except Exception as error:  # Importing runs the plug-in's code, which can raise anything.
            self._import_errors[method] = f"{type(error).__name__}: {error}"
        else:
            self._classes[method] = found


def _check_fields(component_class: type[Any]) -> None:
    """Raise `TypeError` for a declaration that would have no effect, because it is not a dataclass field."""
    attributes, annotations = vars(component_class), inspect.get_annotations(component_class)
    if "__dataclass_fields__" not in attributes:
        if "__init__" in attributes:
            raise TypeError("`__init__` is never called: use @dataclass(kw_only=True) with fields and `__post_init__`")
        if names := [name for name in annotations if name in attributes and "ClassVar" not in str(annotations[name])]:
            raise TypeError(f"the parameter {names[0]!r} needs @dataclass(kw_only=True) on the class")
    for field in fields(component_class):
        if field.name in attributes and field.name not in annotations and "__slots__" not in attributes:
            raise TypeError(f"the default of {field.name!r} needs a type annotation and @dataclass(kw_only=True)")


def _check_columns(method: str, columns: object) -> None:
    names = columns if isinstance(columns, tuple | list) else ()
    are_identifiers = all(isinstance(name, str) and name.isidentifier() for name in names)
    if not (names and are_identifiers and len(set(names)) == len(names)):
        raise InputError(f"{method}: columns: expected distinct identifiers, such as ('score',), got {columns!r}")
