"""The names of columns: which one a user means, and which hold latitudes and longitudes."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache

# A whole word, or the end of one, as in pickuplat.
_LATITUDE = re.compile(r"latitud|\bbreite|\blat(s|deg|dd)?\b|\blatt?\w* (deg|dd)|(?<!\b[fps])lat$")
_LONGITUDE = re.compile(
    r"longt?itud|\bl(ä|ae)nge|\b(lon|long|lng)(s|deg|dd)?\b|(?<!\ba)(lon|long|lng)$"
)
# A wider table holds features, whose names can look like degrees by chance: LAT is a gene.
MOST_COORDINATES = 100


@lru_cache(2**12)  # the search for a header asks about the same cells many times
def name_key(name: str) -> str:
    """What is left of a column's name without its case, spacing and a leading '#'."""
    return re.sub(r"[\s_-]+", " ", name.replace("\ufeff", "").lstrip("#").strip().casefold())


def find_column(wanted: str, names: Sequence[str], table: object) -> int:
    """The position of the column with exactly this name, or else with it in another case."""
    found = [k for k, name in enumerate(names) if name == wanted]
    found = found or [k for k, name in enumerate(names) if name_key(name) == name_key(wanted)]
    if len(found) != 1:
        raise ValueError(
            f"{table} has {len(found) or 'no'} columns named {wanted!r}; its columns are "
            f"{', '.join(filter(None, names))}"
        )
    return found[0]


def degree_kinds(names: Sequence[Hashable]) -> list[str | None]:
    """For each column, "latitude", "longitude" or None."""
    if len(names) > MOST_COORDINATES:
        return [None] * len(names)
    kinds = {(True, False): "latitude", (False, True): "longitude"}
    return [
        kinds.get((bool(_LATITUDE.search(words)), bool(_LONGITUDE.search(words))))
        for words in map(words_of, names)
    ]


def words_of(name: Hashable) -> str:
    """A name as lower-case words with spaces between them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.sub(r"[\W\d_]+", " ", spaced).casefold().strip()
