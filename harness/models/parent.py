"""The saved model from which a fine-tuned model is initialized."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class ParentModel:
    directory: Path  # written by the parent's `save`
    elements: tuple[int, ...]  # the atomic numbers in its training data
    output_counts: tuple[int, int]  # outputs per row: (parent, new model)
    has_same_conditions: bool
    differing_options: tuple[str, ...] = ()  # parent options that differ, as KEY=VALUE

    def get_member(self, prefix: str, index: int) -> Self:
        """Return the parent of ensemble member `index`, cycling if the parent has fewer members."""
        count = len(list(self.directory.glob(f"{prefix}[0-9]*")))
        return replace(self, directory=self.directory / f"{prefix}{index % count}")
