"""Error against time: Screenkhorn's budgets beside `sinkhorn`."""

import matplotlib.pyplot as plt

import dask_screenkhorn as ds

from .measure import IMAGES, table, timed
from .problems import colours, matrix, unit_cost

BUDGETS, REGS = (0.01, 0.1, 0.5, 0.9, 0.99), (1, 0.1, 0.01)
M = matrix(*unit_cost(*colours(16_000)[:2]))
figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
columns = []
for ax, reg in zip(axes, REGS, strict=True):
    runs = [
        timed(lambda f=f, reg=reg: ds.screenkhorn(None, None, M, reg, f, f), 2) for f in BUDGETS
    ]
    converged = timed(lambda reg=reg: ds.sinkhorn(None, None, M, reg), 2)
    classic = timed(lambda reg=reg: ds.sinkhorn(None, None, M, reg, method="classic"))
    ax.loglog(
        [t for t, _ in runs],
        [s.marginal_error for _, s in runs],
        "o-",
        label="screenkhorn, budget 1% to 99%",
    )
    for (_, solution), label in ((converged, "sinkhorn"), (classic, 'sinkhorn, "classic"')):
        ax.loglog(
            *([r[key] for r in solution.history] for key in ("seconds", "error")), ".-", label=label
        )
    ax.set(title=f"reg = {reg}", xlabel="seconds", ylim=(1e-6, 10), xlim=(0.08, 20))
    columns.append(
        [
            f"{s.marginal_error:.2g} in {t:.2f} s, {s.passes:.1f} passes"
            for t, s in (*runs, converged, classic)
        ]
    )
axes[0].set_ylabel("marginal error")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure.savefig(IMAGES / "tradeoff.png", dpi=100)

names = [*(f"`screenkhorn`, budget {f}" for f in BUDGETS), "`sinkhorn`", '`sinkhorn`, `"classic"`']
table(["Marginal error", *(f"reg = {reg}" for reg in REGS)], zip(names, *columns, strict=True))
print("![Marginal error against time](images/tradeoff.png)")
