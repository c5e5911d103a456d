"""Other libraries' arrays, as points and as costs."""

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse

import dask_screenkhorn as ds
from dask_screenkhorn.io.arrays import as_array

X = np.array([[0.5, 0], [-2, 3]], np.float32)


def test_torch_tensors():
    torch = pytest.importorskip("torch")

    class Own(torch.Tensor):
        pass

    tensor = torch.tensor(X, requires_grad=True)
    for form in tensor * 1, torch.nn.Parameter(tensor), tensor.bfloat16(), tensor.as_subclass(Own):
        np.testing.assert_array_equal(as_array(form, "X"), X, strict=True)
    assert ds.sinkhorn(None, None, tensor, 1.0).value == ds.sinkhorn(None, None, X, 1.0).value
    with pytest.raises(ValueError, match="X is not a rectangular array"):
        as_array([tensor, tensor], "X")
    with pytest.raises(ValueError, match="M is sparse"):
        ds.open_cost(tensor.to_sparse())


def test_anndata():
    anndata = pytest.importorskip("anndata")
    assert as_array(anndata.AnnData(X), "X").tolist() == X.tolist()
    for matrix, message in (scipy.sparse.csr_matrix(X), "X.X is sparse"), (None, "no X"):
        with pytest.raises(ValueError, match=message):
            as_array(anndata.AnnData(matrix, obsm={"pca": X}), "X")
    with pytest.raises(ValueError, match="M is an AnnData"):
        ds.open_cost(anndata.AnnData(X))


def test_a_sparse_cost_is_refused(tmp_path):
    matrix = scipy.sparse.csr_array(X)
    with h5py.File(tmp_path / "m.h5ad", "w") as file:
        file.create_group("X").attrs["encoding-type"] = "csr_matrix"
        lazy = da.from_array(X).map_blocks(scipy.sparse.csr_matrix)
        for form in matrix, scipy.sparse.coo_matrix(X), lazy, file["X"]:
            for opener in ds.open_cost, ds.Kernel:
                with pytest.raises(ValueError, match="sparse.*pass Pairs"):
                    opener(form)
        with pytest.raises(ValueError, match="HDF5 group; pass one of its datasets: X"):
            ds.open_cost(file)
