"""The base class of the tables of `jaxci.toml`."""

from collections.abc import Callable

import msgspec


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    def _check(self, key: str, parse: Callable[[str], object]) -> None:
        """Raises ValueError if the key is set to something that `parse` rejects."""
        try:
            if (value := getattr(self, key)) is not None:
                parse(str(value).strip())
        except ValueError as expected:
            raise ValueError(f"`{key}` must be {expected}") from None
