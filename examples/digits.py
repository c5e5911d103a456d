"""Classify USPS digits with MNIST's labels: transport, barycentric map, nearest neighbour.

DATA is an npz file of four arrays. `mnist_x_crop` and `usps_x` have a row of 16 × 16 grey levels
(0 to 255, white on black) for each digit, with MNIST's cropped to fill the frame as USPS's do.
`mnist_y` and `usps_y` are the labels. MNIST is by LeCun, Cortes and Burges, from NIST's data, and
USPS is from CEDAR (Hull 1994). Without DATA, half of scikit-learn's small digits stand in for MNIST
and the other half, smeared sideways, for USPS.
"""

import argparse
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import dask_screenkhorn as ds
from dask_screenkhorn.adaptation.estimators import ScreenkhornTransport, SinkhornTransport

BUDGETS = {  # for the sources and the targets
    "Sinkhorn": None,
    **{f"Screenkhorn 1/{k:g}": (1 / k, 1 / k) for k in (1.5, 2, 10, 100)},
    "Screenkhorn 1/10, all targets": (0.1, 1.0),
}
SWEEP = [  # features, reg_e, reg_cl
    *(
        ("network", *regs)
        for regs in [(1, 1), (1, 10), (0.1, 0.03), (0.1, 1), (0.03, 0), (0.03, 1)]
    ),
    ("pixels", 0.1, 1),
]


def read(path):
    if path is None:
        X, y = load_digits(return_X_y=True)
        return X[::2] / 16, y[::2], (X + np.roll(X, 1, axis=1))[1::2] / 32, y[1::2]
    with np.load(path) as data:
        return data["mnist_x_crop"] / 255, data["mnist_y"], data["usps_x"] / 255, data["usps_y"]


def network_outputs(Xs, ys, Xt):
    """The 10 scores of a small network that is trained on the source alone."""
    network = MLPClassifier((128,), random_state=0)
    with threadpool_limits(1):  # its products are too small to share out
        for _ in range(30):
            network.partial_fit(Xs, ys, classes=np.unique(ys))
    (w0, w1), (b0, b1) = network.coefs_, network.intercepts_
    return [np.maximum(X @ w0 + b0, 0) @ w1 + b1 for X in (Xs, Xt)]


def sample(X, y, per_class, rng):
    if not per_class:
        return X, y
    keep = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:per_class] for c in set(y)])
    return X[keep], y[keep]


def estimator(method, reg_e, reg_cl):
    if BUDGETS[method] is None:
        return SinkhornTransport(reg_e, reg_cl, norm="max")
    sources, targets = BUDGETS[method]
    return ScreenkhornTransport(reg_e, reg_cl, ns_budget=sources, nt_budget=targets, norm="max")


def accuracy(Xs, ys, Xt, yt):
    return 100 * KNeighborsClassifier(1).fit(Xs, ys).score(Xt, yt)


def adapt(transport, Xs, ys, Xt, yt):
    """Accuracy, marginal error, and the seconds to fit and map."""
    start = time.perf_counter()
    mapped = transport.fit_transform(Xs=Xs, ys=ys, Xt=Xt)
    seconds = time.perf_counter() - start
    return accuracy(mapped, ys, Xt, yt), transport.solution_.marginal_error, seconds


def spread(scores):
    return f"{np.mean(scores):.1f}" + (f" ± {np.std(scores, ddof=1):.1f}" if scores[1:] else "")


def compare(draws, reg_e, reg_cl, out):
    unadapted = [accuracy(*draw) for draw in draws]
    print("| Method | reg_cl | Accuracy (%) | Marginal error | Seconds |\n|---|---|---|---|---|")
    print(f"| No adaptation | | {spread(unadapted)} | | |")
    figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
    for shift, penalty in (-0.12, 0), (0.12, reg_cl):
        means, deviations = [], []
        for method in BUDGETS:
            runs = [adapt(estimator(method, reg_e, penalty), *draw) for draw in draws]
            scores, errors, seconds = zip(*runs, strict=True)
            figures = f"{spread(scores)} | {np.mean(errors):.2g} | {np.median(seconds):.2f}"
            print(f"| {method} | {penalty:g} | {figures} |", flush=True)
            means.append(np.mean(scores))
            deviations.append(np.std(scores, ddof=len(scores) > 1))
        rows = np.arange(len(BUDGETS)) + shift
        ax.errorbar(means, rows, xerr=deviations, fmt="o", label=f"reg_cl = {penalty:g}")
    ax.axvline(np.mean(unadapted), color="grey", linestyle="--", label="no adaptation")
    ax.set_yticks(range(len(BUDGETS)), BUDGETS)
    ax.set(xlabel="accuracy on the target (%)", ylim=(len(BUDGETS) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3)
    figure.savefig(out, dpi=90)
    plt.close(figure)


def sweep(draws):
    methods = [method for method in BUDGETS if not method.endswith(("1/1.5", "1/100"))]
    print("\n| Features | reg_e | reg_cl | No adaptation |", " | ".join(methods), "|")
    print("|---" * (len(methods) + 4) + "|")
    for features, *regs in SWEEP:
        scores = [[accuracy(*draw) for draw in draws[features]]]
        for method in methods:
            scores.append([adapt(estimator(method, *regs), *draw)[0] for draw in draws[features]])
        cells = features, *map(str, regs), *(f"{np.mean(column):.1f}" for column in scores)
        print("|", " | ".join(cells), "|", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", metavar="DATA")
    parser.add_argument("--per-class", type=int, default=200, help="digits to draw; 0 takes all")
    parser.add_argument("--seeds", type=int, default=5, help="how many times to draw")
    parser.add_argument("--reg-e", type=float, default=0.1, help="for a cost whose maximum is 1")
    parser.add_argument("--reg-cl", type=float, default=1.0, help="the class penalty")
    parser.add_argument("--sweep", action="store_true", help="also tabulate other settings")
    parser.add_argument("--out", default="digits.png", help="the picture to write")
    args = parser.parse_args(argv)

    Xs, ys, Xt, yt = read(args.data)
    Xs, Xt = Xs.astype(np.float32), Xt.astype(np.float32)
    draws = {}
    for name, (A, B) in {"pixels": (Xs, Xt), "network": network_outputs(Xs, ys, Xt)}.items():
        draws[name] = [
            (*sample(A, ys, args.per_class, rng), *sample(B, yt, args.per_class, rng))
            for rng in map(np.random.default_rng, range(args.seeds if args.per_class else 1))
        ]
    with warnings.catch_warnings(action="ignore", category=ds.AccuracyWarning):  # it is tabulated
        compare(draws["network"], args.reg_e, args.reg_cl, args.out)
        if args.sweep:
            sweep(draws)


if __name__ == "__main__":
    main()
