from typing import NamedTuple


class Place(NamedTuple):
    """A part of a tensor that holds the wrong elements."""

    code: str
    phrase: str
    """Completes "wrong only in ...", as "the last 3 of 67 columns (from 64)"."""
    size: int
    """How many elements it has."""
