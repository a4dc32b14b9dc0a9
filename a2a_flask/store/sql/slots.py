"""How a statement is written: a function from its shape to a peewee query with named slots.

A ``Connection`` compiles each shape once, and fills the slots with values at every run.
"""

from collections.abc import Collection
from typing import Any

from peewee import Value


class Slot:
    """A value to be given when the statement runs."""

    def __init__(self, name: str) -> None:
        self.name = name


def slot(name: str) -> Any:
    return Value(Slot(name), converter=False)


def any_of(column: Any, size: int) -> Any:
    return column.in_([slot(str(index)) for index in range(size)])


def in_values(items: Collection[object]) -> tuple[dict[str, object], int]:
    """Values and a size for ``IN``, padded to a power of two so that few shapes are compiled."""
    size = 1 << (len(items) - 1).bit_length()
    padded = [*items, *[next(iter(items))] * (size - len(items))]
    return {str(index): item for index, item in enumerate(padded)}, size


def columns_of(table: Any, names: Collection[str]) -> list[Any]:
    return [getattr(table, name) for name in names]


def insert_row(table: Any) -> Any:
    """A row, with a slot for each column in the model's order."""
    fields = [field for field in table._meta.sorted_fields if not field.auto_increment]
    return table.insert_many([[slot(field.name) for field in fields]], fields)


def assign(table: Any, names: Collection[str]) -> dict[Any, Any]:
    return {getattr(table, name): slot(name) for name in names}
