"""The stored form of a result. `docs/formats.md` describes it."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ..arrays import Array
from ..costs.checksum import checksum, known_by_sample
from ..costs.cost import Cost, Offsets
from ..costs.gibbs import Kernel
from ..costs.grid.grid import Grid
from ..costs.linearised import Linear
from ..costs.opening import CostLike, as_cost, open_cost
from ..costs.pairs.pairs import Pairs
from ..costs.pairs.restriction import restrict
from ..costs.passes.pricing import Arcs
from ..costs.points.lazy import LazyPoints
from ..costs.points.leaving import place_of, reopened
from ..costs.points.pointcloud import PointCloud
from ..costs.tiled import tiled
from ..io.labels import SIDES, decode_labels, encode_labels
from ..io.location import Location, Options, is_url
from ..io.records import check_writable, read_record, write_record
from ..problem import Problem
from ..runtime.memory import Needs
from .coupling import Coupling, SolvedProblem, SparseCoupling
from .report import Report, Screening

_VECTORS = (("log_u", "log_v"), ("log_marginal_a", "log_marginal_b"))
_OFFSETS = ("offset_a", "offset_b")
_SPARSE = ("plan_rows", "plan_cols", "plan_costs", "plan_masses", "alpha", "beta")
_FIGURES = ("lower", "gap", "temperature")
_CSR = ("data", "indices", "indptr")


def write_result(
    location: Location,
    coupling: SolvedProblem,
    report: Report,
    screening: Screening | None,
    overwrite: bool,
) -> None:
    check_writable(location, "result", overwrite)
    problem, recipe = coupling.problem, _with_places(coupling.recipe)
    arrays = {"a": problem.a, "b": problem.b}
    partial = _split("partial", problem.partial, arrays)
    header: dict[str, Any] = {
        "reg": problem.reg,
        "unbalanced": [_number(rho) for rho in problem.rho],
        "at_most": None if problem.capped is None else SIDES[problem.capped],
        "partial": partial,
        "shapes": problem.shapes,
        "axes": problem.axes and list(problem.axes),
        "fingerprint": coupling.fingerprint,
        "report": asdict(report),
        "screening": screening and _split("screening", vars(screening), arrays),
        "cost": recipe and _split("cost", recipe, arrays),
    }
    for k, places in enumerate((problem.axes or {}).values()):
        arrays |= {} if places is None else {f"axis_{k}": places}
    if isinstance(coupling, SparseCoupling):
        vectors = (*coupling.arcs, coupling.masses, *coupling.duals)
        arrays |= dict(zip(_SPARSE, vectors, strict=True))
        header["sparse"] = {name: _number(getattr(coupling, name)) for name in _FIGURES}
    elif isinstance(coupling, Coupling):
        for names, pair in zip(
            _VECTORS, (coupling.potentials, coupling.log_marginals), strict=True
        ):
            arrays |= {names[axis]: problem.spread(axis, pair[axis], -np.inf) for axis in (0, 1)}
        for axis, values in enumerate(coupling.offsets or ()):
            arrays[_OFFSETS[axis]] = problem.spread(axis, values)
        header["linear"] = coupling.linear and _split("linear", coupling.linear._asdict(), arrays)
    source = coupling.source
    if not (coupling.recipe or isinstance(source, str)) and known_by_sample(source):
        arrays["checksum"] = _checksum(source, None)
    header["labels"] = encode_labels(problem.labels, arrays)
    write_record(location, "result", header, arrays, overwrite=overwrite)


def read_result(
    location: Location, M: CostLike | None
) -> tuple[Coupling | SparseCoupling, Report, Screening | None]:
    header, arrays = read_record(location, "result")
    first, second = map(float, header["unbalanced"])
    labels = decode_labels(header.get("labels", {}), arrays)
    capped = SIDES.index(header["at_most"]) if header.get("at_most") else None
    partial = _join("partial", header.get("partial", {}), arrays)
    axes = {dim: arrays.get(f"axis_{k}") for k, dim in enumerate(header.get("axes") or ())}
    problem = Problem(
        arrays["a"], arrays["b"], header["reg"], (first, second), labels, capped,
        prices=partial.get("unmatched"), moved=partial.get("mass"), minimum=partial.get("minimum"),
        shapes=(tuple(shapes[0]), tuple(shapes[1])) if (shapes := header.get("shapes")) else None,
        axes=axes or None,
    )  # fmt: skip
    recipe = header["cost"] and _join("cost", header["cost"], arrays)
    offsets, fingerprint = None, header["fingerprint"]
    if _OFFSETS[0] in arrays:
        offsets = Offsets(
            *(arrays[name][own] for name, own in zip(_OFFSETS, problem.support, strict=True))
        )
    linear = header.get("linear") and Linear(**_join("linear", header["linear"], arrays))
    if M is not None:
        source: Cost | str = as_cost(M, location.options)
    elif "sparse" in header and any(isinstance((recipe or {}).get(side), dict) for side in "XY"):
        source = "a sparse plan does not open the store of its points"
    else:
        source = _reopen(recipe, location.options)
    if not isinstance(source, str):
        source = source.including(*labels)
        if source.shape != problem.shape:
            raise ValueError(
                f"{location} is for a cost of shape {problem.shape}, not {source.shape}"
            )
        source = source.prepared(problem.reg)
        recipe, source = source.recipe, linear.on(source) if linear else source
        source = source.subset(*problem.support, any_order=not (offsets or "sparse" in header))
        source.expect(fingerprint)
        source = tiled(source).less(offsets) or source if offsets else source
        problem = problem.on(source)
        if "checksum" in arrays:
            _checksum(source, arrays["checksum"])
    rows, cols = problem.support
    posed, report = (problem, source, fingerprint, recipe), Report(**header["report"])
    if figures := header.get("sparse"):
        *arcs, masses, alpha, beta = (arrays[name] for name in _SPARSE)
        scalars = (float(figures[name]) for name in _FIGURES)
        return SparseCoupling(*posed, Arcs(*arcs), masses, (alpha, beta), *scalars), report, None
    potentials, marginals = ((arrays[x][rows], arrays[y][cols]) for x, y in _VECTORS)
    screening = header["screening"] and Screening(**_join("screening", header["screening"], arrays))
    return Coupling(*posed, potentials, marginals, offsets, linear), report, screening


def _checksum(cost: Cost, expected: Array | None) -> Array:
    with tiled(cost).open(Needs()) as tiles:
        return checksum(tiles, expected)


def _with_places(recipe: Any) -> Any:
    """The recipe with a path for any points that were left in place, or None if they have none."""
    lazy = {key: own for key, own in (recipe or {}).items() if isinstance(own, LazyPoints)}
    places = {key: place_of(own) for key, own in lazy.items()}
    return recipe and {**recipe, **places} if all(places.values()) else None


def _reopen(recipe: Any, options: Options) -> Cost | str:
    """The cost that a recipe describes, or why there is none."""
    if not recipe:
        return "the cost was an object in memory, which a result does not hold"
    if "max_cost" in recipe:
        rest = dict(recipe)
        limit, *groups = map(rest.pop, ("max_cost", "source_groups", "target_groups"))
        base = _reopen(rest, options)
        return (
            base if isinstance(base, str) else restrict(base, max_cost=float(limit), groups=groups)
        )
    if "grid" in recipe:
        return Grid(recipe["grid"], recipe["spacing"])
    if "pairs" in recipe:
        return Pairs(recipe["pairs"])
    if "metric" in recipe:
        try:
            X, Y = (
                reopened(p, options) if isinstance(p, dict) else p for p in map(recipe.get, "XY")
            )
        except (OSError, ImportError) as error:
            return f"its points cannot be opened ({error})"
        cloud = PointCloud(X, Y, recipe["metric"], scale=recipe["scale"])
        cloud._reading |= {key: recipe[key] for key in cloud._reading if key in recipe}
        return cloud
    recipe = {**recipe, "storage_options": options if is_url(recipe["path"]) else None}
    path, opener = recipe.pop("path"), Kernel if recipe.pop("kernel", False) else open_cost
    try:
        if "table" in recipe:
            return Pairs.from_table(path, *recipe["table"])
        return opener(path, **recipe)
    except (OSError, ImportError) as error:
        return f"it cannot be opened at {path} ({error})"


def _split(prefix: str, values: Any, arrays: dict[str, Array]) -> dict[str, Any]:
    """Move the arrays among `values` into `arrays`, and return the rest for JSON."""
    rest: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, np.ndarray):
            arrays[f"{prefix}_{key}"] = value
        elif issparse(value):
            arrays |= {f"{prefix}_{key}_{part}": getattr(value, part) for part in _CSR}
            rest[key] = {"shape": value.shape}
        else:
            rest[key] = _number(value)
    return rest


def _join(prefix: str, values: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    own: dict[str, Any] = {
        k.removeprefix(f"{prefix}_"): v for k, v in arrays.items() if k.startswith(f"{prefix}_")
    }
    for key, value in values.items():
        if isinstance(value, dict) and "shape" in value:
            parts = tuple(own.pop(f"{key}_{part}") for part in _CSR)
            own[key] = csr_array(parts, tuple(value["shape"]))
        else:
            own[key] = float(value) if prefix == "screening" else value
    return own


def _number(value: Any) -> Any:
    """JSON has no infinity, so it is spelt as text, which `float` reads back."""
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
