"""Objects that are trees of arrays, such as sparse matrices."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

from adjoin import _core


class Record:
    """A node of trees. Transforms rebuild it with any leaves, without calling `__init__`."""

    __slots__ = ()
    #: The attributes that are subtrees, and those that are part of the structure.
    _children: ClassVar[tuple[str, ...]] = ()
    _statics: ClassVar[tuple[str, ...]] = ()
    #: The children that derivatives hold fixed. A tangent or a gradient shares them.
    _fixed: ClassVar[tuple[str, ...]] = ()

    def _flatten(self) -> tuple[Hashable, dict[str, Any]]:
        statics = tuple(getattr(self, name) for name in self._statics)
        return statics, {name: getattr(self, name) for name in self._children}

    @classmethod
    def _unflatten(cls, statics: Sequence[Any], children: dict[str, Any]) -> Self:
        record = cls.__new__(cls)
        for name, item in (*zip(cls._statics, statics, strict=True), *children.items()):
            setattr(record, name, item)
        return record


_core.set_record_type(Record)


class Varying:
    """The leaves of a tree that derivatives vary, and the structure around them."""

    def __init__(self, tree: Any) -> None:
        self._all, self._structure = _core.flatten(tree)
        self._places = [at for at, fixed in enumerate(self._structure.fixed()) if not fixed]
        self.leaves = [self._all[at] for at in self._places]

    def paths(self) -> list[tuple[Any, ...]]:
        paths = self._structure.paths()
        return [paths[at] for at in self._places]

    def build(self, leaves: list[Any]) -> Any:
        """The tree with these leaves in place of its varying ones."""
        given = dict(zip(self._places, leaves, strict=True))
        return self._structure.build([given.get(at, leaf) for at, leaf in enumerate(self._all)])
