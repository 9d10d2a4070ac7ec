"""What a finished run returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Result(Mapping[str, Any]):
    """The fields of ``result.json``, and those that RecBole's ``run_recbole`` returns, as keys or attributes.

    ``path`` is the run's folder, or None if nothing was saved.
    """

    path: Path | None
    fields: dict[str, Any]
    valid_metric: str
    valid_score_bigger: bool

    def _all(self) -> dict[str, Any]:
        """The ``fields``, and RecBole's keys beside them."""
        return self.fields | {
            "test_result": self.fields["test"],
            "best_valid_result": self.fields["valid"],
            "best_valid_score": self.fields["valid"].get(self.valid_metric),
            "valid_score_bigger": self.valid_score_bigger,
        }

    def __getitem__(self, name: str) -> Any:
        return self._all()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def __getattr__(self, name: str) -> Any:
        # While it is copied or unpickled, it has no `fields` yet, and looking there for them would never end.
        if name == "fields" or name not in self:
            raise AttributeError(name)
        return self[name]
