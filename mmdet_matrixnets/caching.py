"""A cache whose limit is in bytes."""

from collections.abc import Callable, Hashable


class BoundedCache[T]:
    """Keeps values in up to ``megabytes``. The one that was used longest ago makes room."""

    def __init__(self, megabytes: int) -> None:
        self._room = megabytes << 20
        self._entries: dict[Hashable, tuple[T, int]] = {}

    def get(self, key: Hashable, compute: Callable[[], T], size: Callable[[T], int]) -> T:
        """Return the value of a key. A missing one is computed, and counts as ``size`` bytes."""
        if (entry := self._entries.pop(key, None)) is None:
            value = compute()
            entry = value, size(value)
            self._room -= entry[1]
            while self._room < 0 and self._entries:
                self._room += self._entries.pop(next(iter(self._entries)))[1]
        self._entries[key] = entry
        return entry[0]
