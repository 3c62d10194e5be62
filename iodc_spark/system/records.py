"""A base class for plain data. `dataclasses` and `typing` take milliseconds to import."""

lazy from typing import Self


class Record:
    """A value whose attributes are the parameters of its `__init__`, in the same order."""

    def _replace(self, **changes: object) -> Self:
        """Returns a copy with `changes` applied, as a named tuple does."""
        return type(self)(**vars(self) | changes)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"
