"""Time to a true marginal error of 1e-4, against every peer that is installed.

Each contender runs in a process of its own, and this one checks the potentials that it saves.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import psutil
import zarr

from .contenders import CONTENDERS, REG, pot_sweeps
from .measure import IMAGES, TOL, table, timed, true_error
from .problems import colours, matrix, mixtures, unit_cost

# These recompute the cost at every sweep, and are cut off after about this many seconds.
SLOW, ALLOWANCE = ("POT, lazy", "OTT-JAX, online with Anderson", "GeomLoss on KeOps"), 15
MOST_SWEEPS = 1000
DEADLINE = 90  # seconds for their whole process, when even two sweeps take too long
# Bytes for each entry of the matrix, for the contenders that hold one.
DENSE = {name: 12 for name in CONTENDERS if name not in (*SLOW, "ours", 'ours, "classic"')}
DENSE["POT, float64"] = DENSE["RegOT"] = 24
# On 100,000 points these would take from many minutes to hours for a sweep or a solve.
NOT_AT_SCALE = ("POT, lazy", 'ours, "classic"')
TOLD_SWEEPS = ("POT, float32", "POT, float64")
READS_STORES = ("ours", "POT, float32", "plain dask.array")

PROBLEMS = {  # points a side, dimensions, whether stored
    "1,000, 3-D": (1000, 3, False),
    "16,000, 3-D": (16_000, 3, False),
    "16,000, 50-D": (16_000, 50, False),
    "16,000, 256-D": (16_000, 256, False),
    "16,000, zstd store": (16_000, 3, True),
    "100,000, 3-D": (100_000, 3, False),
}


def child(name, folder):
    warnings.simplefilter("ignore")
    store = folder / "cost.zarr"
    X, Y = np.load(folder / "points.npy")
    data, prepare = str(store) if store.exists() else (X, Y), CONTENDERS[name]
    sweeps = 2 if name in SLOW else MOST_SWEEPS
    warm = 4000 if name == "ours" else 1000  # a small problem leaves most of our kernels unused
    setup, _ = timed(lambda: prepare((X[:warm], Y[:warm]), 2)())
    if name in TOLD_SWEEPS:
        sweeps = pot_sweeps(X, Y)
    held = DENSE.get(name, 6 * (len(X) <= 16_000))  # we keep tiles, where they fit
    np.ones(held * len(X) ** 2, np.uint8)  # a virtual machine's first touch is slow
    compiling, run = timed(lambda: prepare(data, sweeps))
    seconds, potentials = timed(run)
    while name in SLOW and seconds < ALLOWANCE / 2 and sweeps < MOST_SWEEPS:
        sweeps = min(int(sweeps * ALLOWANCE / seconds), MOST_SWEEPS)
        seconds, potentials = timed(run := prepare(data, sweeps))
    if seconds < 10:
        seconds = min(seconds, timed(run, 2 if seconds > 0.3 else 10)[0])
    np.savez(folder / "found.npz", *potentials, seconds=seconds, setup=setup + compiling)


def contest(n, dimensions, stored):
    """For each contender its seconds, its error and its set-up, or why it has none."""
    X, Y = unit_cost(*(colours(n) if dimensions == 3 else mixtures(n, dimensions))[:2])
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        np.save(folder / "points.npy", [X, Y])
        if stored:
            zarr.create_array(folder / "cost.zarr", data=matrix(X, Y), chunks=(2048, 2048))
        for name in READS_STORES if stored else CONTENDERS:
            if name in SLOW and "DENSE_PEERS" in os.environ:
                continue
            if DENSE.get(name, 0) * n * n > psutil.virtual_memory().available:
                yield name, "does not fit"
            elif n <= 16_000 or name not in NOT_AT_SCALE:
                command = [sys.executable, "-m", "benchmarks.peers", name, temporary]
                try:
                    limit = DEADLINE if name in (*SLOW, "RegOT") else None
                    done = subprocess.run(command, capture_output=True, text=True, timeout=limit)
                except subprocess.TimeoutExpired:
                    yield name, f"no answer in {DEADLINE} s"
                    continue
                if done.returncode:
                    print(done.stderr[-500:], file=sys.stderr)
                    yield name, "not installed" if "ModuleNotFound" in done.stderr else "failed"
                    continue
                found = np.load(folder / "found.npz")
                error = true_error(X, Y, REG, found["arr_0"], found["arr_1"])
                print(n, dimensions, name, found["seconds"], error, file=sys.stderr, flush=True)
                yield name, (float(found["seconds"]), error, float(found["setup"]))


def reached(result):
    """Some peers test one marginal only, so twice the tolerance counts."""
    return isinstance(result, tuple) and result[1] <= 2 * TOL


def cell(result):
    if not isinstance(result, tuple):
        return result
    return f"{result[0]:.3g} s" if reached(result) else f"({result[1]:.1e} after {result[0]:.2g} s)"


def speedup(results):
    peers = [
        r for name, r in results.items() if isinstance(r, tuple) and not name.startswith("ours")
    ]
    if not (times := [r[0] for r in peers if reached(r)]):
        return "no peer got there"
    return f"**{min(times) / results['ours'][0]:.1f}×**"


def draw(results):
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.8), sharey=True, layout="constrained")
    for ax, label in zip(axes, list(PROBLEMS)[1:4], strict=True):
        for k, name in enumerate(CONTENDERS):
            if isinstance(result := results[label].get(name), tuple):
                colour = "C0" if name.startswith("ours") else "C1" if reached(result) else "0.8"
                ax.barh(k, result[0], color=colour)
        ax.set(title=label, xlabel="seconds", xscale="log", xlim=(0.2, 200))
    axes[0].set_yticks(range(len(CONTENDERS)), CONTENDERS)
    axes[0].invert_yaxis()
    figure.supxlabel("Grey: stopped short of a marginal error of 1e-4", fontsize="small")
    figure.savefig(IMAGES / "peers.png", dpi=100)


def main():
    results = {label: dict(contest(*problem)) for label, problem in PROBLEMS.items()}
    rows = []
    for name in CONTENDERS:
        own = [found.get(name, "not run") for found in results.values()]
        setup = max((result[2] for result in own if isinstance(result, tuple)), default=0)
        rows.append([name, *map(cell, own), f"{setup:.0f} s" if setup else ""])
    ratios = map(speedup, results.values())
    table(
        ["Points a side", *PROBLEMS, "Import and compile"],
        [*rows, ["ours against the fastest peer", *ratios, ""]],
    )
    draw(results)
    print("![Time to a marginal error of 1e-4](images/peers.png)")


if __name__ == "__main__":
    child(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
