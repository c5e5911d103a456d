"""Transport as a loss for PyTorch. It needs torch: the `torch` extra."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .costs.metrics import Metric
from .solvers.losses import loss
from .transport.pointcloud import PointCloud

__all__ = ["sinkhorn_loss"]


def sinkhorn_loss(
    X: Any,
    Y: Any,
    reg: float,
    a: Any = None,
    b: Any = None,
    *,
    metric: Metric = "sqeuclidean",
    debias: bool = True,
    unbalanced: float | None = None,
    tol: float = 1e-4,
) -> torch.Tensor:
    """`sinkhorn_divergence` of two clouds, or with `debias=False` the `value` of `sinkhorn`.

    The points and the weights may be tensors that need gradients. The work runs on the current Dask
    scheduler, and the result has the points' device and type. It can be differentiated once.
    """
    options = reg, metric, debias, unbalanced, tol, torch.is_grad_enabled()
    return _Loss.apply(X, Y, a, b, options)  # type: ignore[no-any-return]


class _Loss(torch.autograd.Function):
    """The gradients are taken with the value, while its tiles are still kept."""

    @staticmethod
    def forward(ctx: Any, X: Any, Y: Any, a: Any, b: Any, options: Any) -> torch.Tensor:
        reg, metric, debias, unbalanced, tol, training = options
        if torch.is_tensor(reg) and reg.requires_grad:
            raise ValueError("there is no gradient for reg; pass it as a number")
        given = {"X": X, "Y": Y, "a": a, "b": b}
        wanted = [name for k, name in enumerate(given) if training and ctx.needs_input_grad[k]]
        x, y, a, b, reg = map(_as_numpy, (X, Y, a, b, reg))
        value, found = loss(PointCloud(x, y, metric), reg, a, b, debias, unbalanced, tol, wanted)
        ctx.gradients = [
            own.new_tensor(found[name]).reshape(own.shape) if name in found else None
            for name, own in given.items()
        ]
        floats = [own for own in given.values() if torch.is_tensor(own) and own.is_floating_point()]
        return floats[0].new_tensor(value) if floats else torch.tensor(value, dtype=torch.float64)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> Any:
        return *(None if own is None else outer.to(own) * own for own in ctx.gradients), None


def _as_numpy(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    narrow = value.is_floating_point() and value.element_size() < 4
    return (value.float() if narrow else value).numpy(force=True)
