import numpy as np
import pandas as pd
import pytest
import torch

import dask_screenkhorn as ds
from dask_screenkhorn.torch import sinkhorn_loss


def tensors(*shapes, dtype=torch.float64):
    rng = np.random.default_rng(0)
    return [
        torch.tensor(rng.random(shape) + 0.2, dtype=dtype, requires_grad=True) for shape in shapes
    ]


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("unbalanced", [None, 0.5])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "mahalanobis"])
def test_gradients_match_finite_differences(metric, unbalanced, debias):
    def loss(X, Y, a, b):
        a, b = (a, b) if unbalanced else (a / a.sum(), b / b.sum())
        options = {"metric": metric, "debias": debias, "unbalanced": unbalanced, "tol": 1e-12}
        return 3 * sinkhorn_loss(X, Y, 0.3, a, b, **options)

    given = tensors((5, 2), (4, 2), 5, 4)
    assert torch.autograd.gradcheck(loss, given, eps=1e-5, atol=1e-7, rtol=1e-5, fast_mode=True)


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("unbalanced", [None, 0.5])
def test_the_slope_in_the_total_mass(unbalanced, debias):
    X, Y, a, b = (own.detach() for own in tensors((5, 2), (4, 2), 5, 4))

    def loss(s):
        options = {"debias": debias, "unbalanced": unbalanced, "tol": 1e-12}
        return sinkhorn_loss(X, Y + 0.3, 0.3, s * a / a.sum(), s * b / b.sum(), **options)

    s = torch.tensor(1.7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(loss, s, eps=1e-5, atol=1e-8, rtol=1e-6)


@pytest.mark.parametrize("both", [False, True])
def test_a_step_in_the_weights_keeps_their_totals_equal(both):
    X, Y = tensors((5, 2), (4, 2))
    a = torch.full((5,), 0.2, dtype=torch.float64, requires_grad=True)
    b = torch.full((4,), 0.25, dtype=torch.float64, requires_grad=both)
    sinkhorn_loss(X, Y, 0.3, a, b).backward()
    assert a.grad.sum().item() == pytest.approx(b.grad.sum().item() if both else 0, abs=1e-14)


def penalty(loss, x):
    (gradient,) = torch.autograd.grad(value := loss(x), x, create_graph=True)
    (value + gradient.square().sum()).backward()


SECOND_DERIVATIVES = {
    "penalty": penalty,
    "hessian": torch.autograd.functional.hessian,
    "hvp": lambda loss, x: torch.autograd.functional.hvp(loss, x, x),
    "of a square": lambda loss, x: torch.autograd.functional.hessian(lambda x: loss(x) ** 2, x),
    "func": lambda loss, x: torch.func.grad(lambda x: torch.func.grad(loss)(x).sum())(x.detach()),
}


@pytest.mark.parametrize("how", SECOND_DERIVATIVES)
@pytest.mark.parametrize("wrt", ["points", "weights"])
def test_second_derivatives_are_refused(wrt, how):
    X, Y, a = tensors((5, 2), (4, 2), 5)

    def loss(own):
        x, weights = (own, a.detach()) if wrt == "points" else (X.detach(), own)
        return sinkhorn_loss(x, Y.detach(), 0.3, weights, unbalanced=1.0)

    with pytest.raises(NotImplementedError, match="first derivatives only"):
        SECOND_DERIVATIVES[how](loss, X if wrt == "points" else a)


def test_every_way_to_a_first_derivative_agrees():
    X, Y = tensors((5, 2), (4, 2))

    def loss(x):
        return sinkhorn_loss(x, Y.detach(), 0.3)

    loss(X).backward()
    torch.testing.assert_close(torch.autograd.grad(loss(X), X, create_graph=True)[0], X.grad)
    torch.testing.assert_close(torch.func.grad(loss)(X.detach()), X.grad)
    torch.testing.assert_close(torch.func.jacrev(loss)(X.detach()), X.grad)
    torch.testing.assert_close(torch.autograd.functional.jvp(loss, X, X)[1], (X * X.grad).sum())


def test_its_values_are_the_library_s():
    X, Y = tensors((30, 3), (20, 3))
    x, y = X.detach().numpy(), Y.detach().numpy()
    assert sinkhorn_loss(X, y, 0.1).item() == ds.sinkhorn_divergence(x, y, 0.1)
    plain = ds.sinkhorn(None, None, ds.PointCloud(x, y), 0.1).value
    assert sinkhorn_loss(x, Y, 0.1, debias=False).item() == plain


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_trains_in_the_type_given(dtype):
    X, Y = tensors(40, 40, dtype=dtype)
    Y, losses = Y.detach() + 1, []
    optimiser = torch.optim.SGD([X], lr=10)
    for _ in range(3):
        optimiser.zero_grad()
        (loss := sinkhorn_loss(X, Y, 0.05)).backward()
        optimiser.step()
        losses.append(loss.item())
    assert loss.dtype == X.grad.dtype == dtype
    assert losses[-1] < losses[0] / 10


def test_batch_dimensions_broadcast():
    X, Y, a = tensors((2, 1, 5, 2), (4, 2), (3, 5))
    b, options = np.full((1, 4), 0.25), {"unbalanced": 1.0}
    found = sinkhorn_loss(X, Y, 0.3, a, b, **options)
    alone = [sinkhorn_loss(x[0], Y, 0.3, own, b[0], **options) for x in X for own in a]
    alone, outer = torch.stack(alone).reshape(2, 3), torch.arange(6.0).reshape(2, 3).double()
    torch.testing.assert_close(found, alone)
    torch.testing.assert_close(*(torch.autograd.grad(x, (X, Y, a), outer) for x in (found, alone)))
    with pytest.raises(ValueError, match="do not broadcast"):
        sinkhorn_loss(X[:, 0], Y, 0.3, a)


def test_a_loose_tol_saves_solves_and_keeps_its_accuracy(monkeypatch):
    (X, Y), calls = tensors((1500, 2), (1500, 2)), []
    monkeypatch.setattr(
        "dask_screenkhorn.solvers.divergence.sinkhorn",
        lambda *args, **options: calls.append(options["tol"]) or ds.sinkhorn(*args, **options),
    )
    rough = sinkhorn_loss(X, Y + 0.4, 0.02, tol=0.03)
    assert calls == [0.03] * 3
    fine = sinkhorn_loss(X, Y + 0.4, 0.02)
    assert rough.item() == pytest.approx(fine.item(), rel=0.01)
    (found,), (expected,) = (torch.autograd.grad(own, X) for own in (rough, fine))
    assert (found - expected).norm() < 0.03 * expected.norm()


def solved_shapes(monkeypatch):
    shapes = []
    monkeypatch.setattr(
        "dask_screenkhorn.solvers.divergence.sinkhorn",
        lambda *args, **options: shapes.append(args[2].shape) or ds.sinkhorn(*args, **options),
    )
    return shapes


@pytest.mark.parametrize("unbalanced", [None, 5.0])
@pytest.mark.parametrize("m", [40, 600])
def test_a_loose_tol_merges_neighbours(m, unbalanced, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.merging.FEWEST_GROUPS", 8)
    (X, Y), shapes = tensors((700, 2), (m, 2)), solved_shapes(monkeypatch)
    a = np.random.default_rng(0).lognormal(size=700) * (np.arange(700) % 7 > 0)
    rough, fine = (
        sinkhorn_loss(X, Y**2 + 0.5, 0.2, a / a.sum(), unbalanced=unbalanced, tol=tol)
        for tol in (0.02, 1e-6)
    )
    assert shapes.count((700, m)) == 1
    assert rough.item() == pytest.approx(fine.item(), rel=0.03)
    gradients = (torch.autograd.grad(own, (X, Y)) for own in (rough, fine))
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("shift", [0, 0.003])
def test_close_clouds_are_not_merged(shift, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.merging.FEWEST_GROUPS", 8)
    (X,), shapes = tensors((300, 2)), solved_shapes(monkeypatch)
    value = sinkhorn_loss(X, X.detach() + shift, 0.05, tol=0.01)
    assert shapes[0] != shapes[-1] == (300, 300)
    assert value.item() == pytest.approx(2 * shift**2, rel=0.1)


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("unbalanced", [None, 3.0])
def test_gradients_in_images_match_finite_differences(unbalanced, debias):
    grid, options = ds.Grid((4, 3), (1, 0.5)), {"debias": debias, "unbalanced": unbalanced}

    def loss(a, b):
        a, b = (a, b) if unbalanced else (a / a.sum((1, 2), keepdim=True), b / b.sum())
        return sinkhorn_loss(grid, grid, 0.8, a, b, tol=1e-12, **options)

    given = tensors((2, 4, 3), (4, 3))
    assert loss(*given).shape == (2,)
    assert torch.autograd.gradcheck(loss, given, eps=1e-5, atol=1e-7, rtol=1e-5, fast_mode=True)


def test_images_with_empty_pixels_have_the_gradients_of_their_points():
    a, b = (own.detach() * (own > 0.6) for own in tensors((9, 8), (9, 8)))
    a, b = ((own / own.sum()).requires_grad_() for own in (a, b))
    cells = np.indices((9, 8)).reshape(2, -1).T
    found = sinkhorn_loss(ds.Grid((9, 8)), None, 2.0, a, b, tol=1e-9)
    expected = sinkhorn_loss(cells, cells, 2.0, a.ravel(), b.ravel(), tol=1e-9)
    torch.testing.assert_close(*(torch.autograd.grad(own, (a, b)) for own in (found, expected)))
    with pytest.raises(ValueError, match="give the Grid as both X and Y"):
        sinkhorn_loss(a, b, ds.Grid((9, 8)))


def test_degrees_need_a_metric():
    X, Y = tensors((5, 2), (4, 2))
    with pytest.raises(ValueError, match="metric='haversine'"):
        sinkhorn_loss(X, pd.DataFrame(Y.detach().numpy(), columns=["lat", "lon"]), 0.3)


def test_a_function_needs_a_derivative_only_to_train_points():
    X, Y = tensors((5, 2), (4, 2))
    metric = lambda x, y: np.abs(x[:, None] - y).sum(-1)  # noqa: E731
    with torch.no_grad():
        assert sinkhorn_loss(X, Y, 0.3, metric=metric) > 0
    with pytest.raises(ValueError, match="no derivative"):
        sinkhorn_loss(X, Y, 0.3, metric=metric)
