"""A task's work: visit the tiles of some regions, one at a time, and merge the results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Array, Pick
from ..costs.cost import Reader
from ..kernels.cover import Cover
from .blas import single_threaded_blas
from .passes import COLS, ROWS, WHOLE, Field, Pass, Results
from .tiles import Strip, Tiles, spans

# What a task hands on, by a field's name and the start of the band that it belongs to.
Partial: TypeAlias = dict[tuple[str, int], Any]

LEAST_PART = 128  # rows that are taken together where a cover cuts a tile into parts


def _add_digests(x: Counter[Any], y: Counter[Any]) -> Counter[Any]:
    return Counter({cell: x[cell] + y[cell] for cell in x.keys() | y.keys()})


ACCOUNT = {"entries read": Field(WHOLE, int.__add__), "digests": Field(WHOLE, _add_digests)}


@dataclass(frozen=True)
class Cutting:
    """How one region is gone through."""

    tiles: Tiles
    rows: Array  # boundaries of its tiles
    cols: Array
    cover: Cover | None = None
    streams: bool = False
    narrows: bool = False  # leaving columns out of a tile costs no copy of its entries


def fold(work: Pass, *regions: tuple[Reader, Cutting, Strip, Strip]) -> Partial:
    """`work` needs no vectors, since the strips bring their parts of them."""
    merged: Partial = {}
    with single_threaded_blas:
        for reader, cutting, rows, cols in regions:
            tiles, tally = cutting.tiles.reading(reader), _Tally(work.fields, rows, cols)
            for i, j, results in _visits(work, tiles, cutting, rows, cols):
                tally.add(i, j, results)
            account = {("entries read", 0): tiles.entries, ("digests", 0): tiles.digests}
            merged = combine(work.fields, merged, tally.values | account)
    return merged


def _visits(
    work: Pass, tiles: Tiles, cutting: Cutting, rows: Strip, cols: Strip
) -> Iterator[tuple[slice, Pick, Results]]:
    """The results of each visit, and its rows and columns within the region."""
    across = [(j, cols[j]) for j in spans(cutting.cols)]
    for i in spans(cutting.rows):
        row = rows[i]
        for j, col in across:
            cover = cutting.cover and cutting.cover.within(i, j)
            if cover and not cover.wanted.any() and not tiles.hashing:
                continue
            if cover is None or cover.wanted.all():
                yield i, j, work.visit(tiles.load(row, col), row.side, col.side)
            elif cutting.streams and cutting.narrows:
                if (some := cover.columns()).size:
                    tile = tiles.load(row, few := col[some], cover.entries)
                    yield (
                        i,
                        j.start + some,
                        work.visit(tile, row.side, few.side, cover=cover.narrowed()),
                    )
            elif cutting.streams:
                tile = tiles.load(row, col, cover.entries)
                yield i, j, work.visit(tile, row.side, col.side, cover=cover)
            else:
                load = tiles.parts(row, col)
                for down, some in cover.parts(LEAST_PART):
                    results = work.visit(load(down, some), row[down].side, col[some].side)
                    yield slice(i.start + down.start, i.start + down.stop), j.start + some, results


class _Tally:
    """The results of one region so far."""

    def __init__(self, fields: Mapping[str, Field], rows: Strip, cols: Strip) -> None:
        self.values: Partial = {}
        self._fields, self._starts = fields, (rows.side.start, cols.side.start, 0)
        self._seen = np.zeros(len(rows.side), bool), np.zeros(len(cols.side), bool)

    def add(self, rows: Pick, cols: Pick, results: Results) -> None:
        for name, value in results.items():
            side, merge, empty = self._fields[name]
            so_far = self.values.get(key := (name, self._starts[side]))
            if empty is None:
                self.values[key] = value if so_far is None else merge(so_far, value)
                continue
            seen, at = self._seen[side], (rows, cols)[side]
            if so_far is None and len(value) == len(seen):
                self.values[key] = value
                continue
            if so_far is None:
                so_far = self.values[key] = _blank(len(seen), value, empty)
            so_far[at] = merge(so_far[at], value) if seen[at].any() else value
        self._seen[ROWS][rows] = self._seen[COLS][cols] = True


def _blank(size: int, like: Array, empty: Any) -> Array:
    out = np.empty((size, *like.shape[1:]), like.dtype)
    out[...] = empty
    return out


def combine(fields: Mapping[str, Field], *parts: Partial) -> Partial:
    """Merge the results that belong to the same band."""
    merged: Partial = {}
    for part in parts:
        for key, value in part.items():
            merge = (fields.get(key[0]) or ACCOUNT[key[0]]).merge
            merged[key] = merge(merged[key], value) if key in merged else value
    return merged


def assemble(
    fields: Mapping[str, Field], shape: tuple[int, int], parts: Iterable[Partial]
) -> Results:
    """Each field's value over all the bands."""
    merged, results = combine(fields, *parts), Results()
    for name, start in sorted(merged):
        side, merge, empty = fields.get(name) or ACCOUNT[name]
        value = merged.pop((name, start))
        if empty is None:
            results[name] = merge(results[name], value) if name in results else value
        elif len(value) == shape[side]:
            results[name] = np.require(value, requirements="W")  # read-only if it was sent here
        else:
            if name not in results:
                results[name] = _blank(shape[side], value, empty)
            results[name][start : start + len(value)] = value
    return results
