"""The contact details of a submission's author."""

from typing import NamedTuple


class Submitter(NamedTuple):
    name: str
    email: str
    url: str  # of the source code
