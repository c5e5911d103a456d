"""Transport as a loss for PyTorch. It needs torch: the `torch` extra."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .arrays import Array
from .costs.cost import Cost
from .costs.grid.grid import Grid
from .costs.points.metrics import Metric
from .costs.spaces import USAGE, between
from .solvers.losses import loss

__all__ = ["sinkhorn_loss"]

_INPUTS = "X", "Y", "a", "b"


def sinkhorn_loss(
    X: torch.Tensor | ArrayLike | Grid,
    Y: torch.Tensor | ArrayLike | Grid | None,
    reg: float,
    a: torch.Tensor | ArrayLike | None = None,
    b: torch.Tensor | ArrayLike | None = None,
    *,
    metric: Metric | None = None,
    debias: bool = True,
    unbalanced: float | None = None,
    tol: float = 1e-4,
) -> torch.Tensor:
    """`sinkhorn_divergence` of two clouds, or with `debias=False` the `value` of `sinkhorn`.

    The points and the weights may be tensors that need gradients. The work runs on the current Dask
    scheduler, and the result has the points' device and type. It has first derivatives only: a
    second one, as in a Hessian or a gradient penalty, raises `NotImplementedError`.

    X (…, n, d), Y (…, m, d), a (…, n) and b (…, m) may have leading batch dimensions, which
    broadcast and give the result its shape. A `tol` above 1e-3 is quicker: the divergence is then
    known to 10 `tol` of its size, and 30% at worst, where it is otherwise known to 1%. Neighbouring
    points of large clouds are then merged, as far as that keeps the gradient to about 3 `tol`.

    For two images, `X` and `Y` are their `Grid`, and `a` and `b` are images or batches of them.
    """
    if isinstance(reg, Cost):
        raise ValueError(f"the third argument is reg, and not a cost; {USAGE}")
    if torch.is_tensor(reg) and reg.requires_grad:
        raise ValueError("there is no gradient for reg; pass it as a number")
    wanted = [
        name
        for name, own in zip(_INPUTS, (X, Y, a, b), strict=True)
        if torch.is_grad_enabled() and torch.is_tensor(own) and own.requires_grad
    ]
    solve = partial(loss, debias=debias, unbalanced=unbalanced, tol=tol, wanted=wanted)
    given, cells = (X, Y, a, b), len(X.shapes[0]) if isinstance(X, Grid) else 1
    own_axes = 2, 2, cells, cells  # for one problem; any before them are batch dimensions
    shapes = [
        tuple(own.shape[:-axes]) if isinstance(own, torch.Tensor | np.ndarray) else ()
        for own, axes in zip(given, own_axes, strict=True)
    ]
    try:
        batch = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"the batch dimensions of X, Y, a and b are {shapes}, which do not broadcast"
        ) from None
    if 0 in batch:
        raise ValueError(f"the batch has shape {batch}, and so holds no problem")
    members = [_members(own, shape, batch) for own, shape in zip(given, shapes, strict=True)]
    losses = [_Loss.apply(*own, reg, metric, solve)[0] for own in zip(*members, strict=True)]
    return torch.stack(losses).reshape(batch)


def _members(value: Any, shape: tuple[int, ...], batch: tuple[int, ...]) -> list[Any]:
    """What one input, whose batch dimensions have this shape, gives to each problem."""
    items = [value]
    for _ in shape:
        items = [own for item in items for own in item]
    return [items[k] for k in np.broadcast_to(np.arange(len(items)).reshape(shape), batch).flat]


class _Loss(torch.autograd.Function):
    """Returns the loss and its gradient in each input, found while the cost's tiles are kept.

    The gradients are outputs so that torch calls `backward` when they are differentiated in turn.
    As plain constants they would give second derivatives of zero.
    """

    @staticmethod
    def forward(
        X: Any, Y: Any, a: Any, b: Any, reg: float, metric: Metric | None,
        solve: Callable[..., tuple[float, dict[str, Array]]],
    ) -> tuple[torch.Tensor | None, ...]:  # fmt: skip
        cross = between(_as_numpy(X), _as_numpy(Y), metric)
        value, found = solve(cross, *map(_as_numpy, (reg, a, b)))
        gradients = (
            own.new_tensor(found[name]).reshape(own.shape) if name in found else None
            for name, own in zip(_INPUTS, (X, Y, a, b), strict=True)
        )
        floats = [own for own in (X, Y, a, b) if torch.is_tensor(own) and own.is_floating_point()]
        like = floats[0] if floats else torch.empty(0, dtype=torch.float64)
        return like.new_tensor(value), *gradients

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output[1:])

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor | None, *second: torch.Tensor | None) -> Any:
        gradients = ctx.saved_tensors
        # Nested calls of torch.func can also need a gradient that the innermost one did not.
        unknown = [need and own is None for need, own in zip(ctx.needs_input_grad, gradients)]  # noqa: B905
        if any(unknown) or any(own is not None for own in second):
            raise NotImplementedError(
                "sinkhorn_loss has first derivatives only, so it gives no Hessian and no gradient "
                "penalty. Detach its gradient, or take finite differences of that gradient"
            )
        found = (None if own is None or outer is None else outer.to(own) * own for own in gradients)
        return *found, None, None, None


def _as_numpy(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    narrow = value.is_floating_point() and value.element_size() < 4
    return (value.float() if narrow else value).numpy(force=True)
