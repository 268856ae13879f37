"""`LazyStructure`, which the parser of each file format yields."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from harness.crystals.container import Crystal


class LazyStructure(NamedTuple):
    name: str  # within its file
    parse: Callable[[], Crystal]  # an exception invalidates only this structure
    values: Mapping[str, Any] = {}  # per-frame values by key, such as labels and conditions


LazyStructures = Iterator[LazyStructure]
