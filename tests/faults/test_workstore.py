"""A damaged work store is an error that names the tile, never a wrong answer."""

import shutil

import pytest

import dask_screenkhorn as ds

from .. import reference

A, B, M = reference.problem(90, 70)


def flip_a_bit(tile):
    data = bytearray((tile / "c/0/0").read_bytes())
    data[100] ^= 1
    (tile / "c/0/0").write_bytes(data)


DAMAGE = {
    "fails its checksum": flip_a_bit,
    "is truncated": lambda tile: (tile / "c/0/0").write_bytes(b"12345"),
    "is missing": lambda tile: (tile / "c/0/0").unlink(),
    "is not a zarr array": lambda tile: (tile / "zarr.json").write_text("{"),
    "cannot see": shutil.rmtree,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_tile(scheduler, tmp_path, message):
    tiles = []

    def damage(_):
        tiles.append(next(tmp_path.glob("*/tile-*")))
        DAMAGE[message](tiles[0])

    with pytest.raises((ValueError, FileNotFoundError), match=message) as caught:
        ds.screenkhorn(A, B, M, 0.02, workdir=tmp_path, callback=damage)
    assert str(tiles[0]) in str(caught.value)
    assert "missing_chunks" not in str(caught.value)  # advice for costs, and of no use here
    assert not list(tmp_path.iterdir())


def test_other_files_in_the_workdir_stay(tmp_path):
    (tmp_path / "mine").touch()
    ds.screenkhorn(A, B, M, 0.02, workdir=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
