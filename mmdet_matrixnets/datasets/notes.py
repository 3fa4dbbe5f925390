"""The tally of what was mended or left out while data was read."""

from collections import Counter
from typing import Any


class Notes(Counter[str]):
    """How often each thing happened, with the first file or value that it happened to."""

    def __init__(self, *args: Any) -> None:
        self.examples: dict[str, str] = {}
        super().__init__(*args)

    def add(self, note: str, example: object) -> None:
        """Count one case."""
        self[note] += 1
        self.examples.setdefault(note, str(example))

    def lines(self) -> list[str]:
        """Return a line for each thing that happened."""
        return [
            f"{note}: {count:,}"
            + (f", such as {self.examples[note]}" if note in self.examples else "")
            for note, count in self.items()
            if count
        ]
