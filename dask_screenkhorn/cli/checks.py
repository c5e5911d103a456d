"""What can be told of a command line before NumPy, Dask or numba is imported."""

import os
from difflib import get_close_matches

from ..io.kinds import format_of, is_table
from ..io.location import Location
from ..io.parquet import require_parquet
from . import inference
from .mending import Options, WrongLine, flag, is_given, refuse
from .options import BUDGETS, EXPORT_FORMATS, METRICS, SIDES

_ENTROPIC = ("sinkhorn", "screenkhorn", "classic")
# The options that only some methods take, each with those methods.
_METHODS_OF = {
    BUDGETS: ("screenkhorn",),
    ("reg",): _ENTROPIC,
    ("unbalanced",): ("sinkhorn", "classic"),
    ("at_most", "capacity", "unmatched"): ("sinkhorn", "emd", "assign", "classic"),
    ("mass",): ("sinkhorn", "emd", "classic"),
    ("minimum",): ("emd", "assign"),
    ("source_weights", "source_weight_column", "normalize"): ("emd", *_ENTROPIC),
}


def check_solve(given: Options) -> None:
    """Also set `cost`, `method`, the options that the tables imply, and `notes` about those."""
    _check_method(given)
    _check_limits(given)
    _check_cost(given)
    _check_files(given, "cost", *SIDES, "source_weights", "target_weights")
    _check_metric(given)
    _check_cluster(given)
    if not given["out"]:
        refuse(given, "needs --out", "overwrite", "top_k")
    elif given["out"].lower().endswith((".csv", ".parquet")):
        _check_table_output(given, "cost", *SIDES, "source_weights", "target_weights")
        if given["reg"] and not given["top_k"]:
            message = "with --reg every pair carries mass, so a table needs --top-k"
            raise WrongLine(message, top_k=1)
    else:
        _check_zarr_output(given, ", or in .csv or .parquet for a table of pairs")
        refuse(given, "is for a table as --out; for a zarr store, use export", "top_k")
        for name in ("checkpoint", "workdir"):
            out = Location.of(given["out"]).url
            if given[name] and f"{Location.of(given[name]).url}/".startswith(f"{out}/"):
                raise WrongLine(f"{flag(name)} must lie outside --out", **{name: f"{name}.zarr"})
    given["notes"] = inference.complete(given)


def check_cost(given: Options) -> None:
    if given["kernel"] != (given["reg"] is not None):
        raise WrongLine("--kernel and --reg go together", kernel=bool(given["reg"]))
    if not (given["source"] and given["target"]):
        raise WrongLine("give both --source and --target")
    _check_zarr_output(given)
    _check_files(given, *SIDES)
    _check_metric(given)
    _check_cluster(given)
    for side in SIDES:
        inference.checked_header(given, given[side], f"{side}_columns")


def check_export(given: Options) -> None:
    if not given["out"].lower().partition("?")[0].endswith(EXPORT_FORMATS):
        message = f"--out must end in one of {', '.join(EXPORT_FORMATS)}"
        raise WrongLine(message, out=_renamed(given["out"], ".csv"))
    _check_table_output(given, "values", *SIDES)
    if bool(given["top_k"]) + given["barycentric"] + given["pairs"] != 1:
        message = "give either --top-k or --barycentric, or else --pairs"
        raise WrongLine(message, top_k=given["top_k"] or 1, barycentric=False, pairs=False)
    if given["barycentric"]:
        refuse(given, "is for --top-k", "with_cost", f"{SIDES[given['per'] == 'source']}_id")
    if given["out"].lower().endswith(".npy"):
        refuse(given, "needs another format: .npy holds only floats", "source_id", "target_id")
    if given["barycentric"] or not is_table(given["out"]):
        refuse(given, "is for --pairs or --top-k, in CSV or Parquet", "with_unmatched")
    needs = {"values": "barycentric", "columns": "values", "component": "cost", "kernel": "cost"}
    for name, needed in (needs | {side: f"{side}_id" for side in SIDES}).items():
        if not given[needed]:
            refuse(given, f"needs {flag(needed)}", name)
    if given["cost"] and not _is_matrix(given["cost"]):
        raise WrongLine("--cost is a zarr store or a .npy file", cost=None)
    _check_files(given, "cost", "values", *SIDES)
    _check_cluster(given)


def _check_method(given: Options) -> None:
    """Set the method that is named or implied, if the other options suit it."""
    weighed = given["source_weights"] or given["source_weight_column"] or given["mass"]
    if any(given[name] is not None for name in BUDGETS):
        implied = "screenkhorn"
    else:
        implied = (
            "sinkhorn" if given["reg"] else "assign" if given["capacity"] and not weighed else "emd"
        )
    method = given["method"] = given["method"] or implied
    for options, methods in _METHODS_OF.items():
        if method not in methods:
            reason = f"is for --method {' or '.join(methods)}, and this line asks for {method}"
            refuse(given, reason, *options)
    if method in _ENTROPIC and not given["reg"]:
        exact = dict.fromkeys(("method", *BUDGETS))
        raise WrongLine(f"Missing option '--reg', which {method} needs.", **exact)
    if given["budget"] is not None:
        refuse(given, "cannot go with --budget", "ns_budget", "nt_budget")
        if not 0 < given["budget"] <= 1:
            message = "--budget is a fraction in (0, 1]; for counts, use --ns-budget"
            raise WrongLine(message, budget=None, ns_budget=max(int(given["budget"]), 1))


def _check_limits(given: Options) -> None:
    """Refuse limits on the weights that contradict each other."""
    weighed = {side: given[f"{side}_weights"] or given[f"{side}_weight_column"] for side in SIDES}
    if weighed["target"]:
        refuse(given, "cannot go with the targets' weights, which are capacities", "capacity")
    elif not (given["capacity"] or given["method"] == "assign"):
        refuse(given, "needs --capacity, or the targets' weights", "minimum")
    if not any(weighed.values()):
        refuse(given, "is for weights, and none were given; --scale scales a cost", "normalize")
    for name in ("at_most", "capacity"):
        if given[name]:
            reason = f"would make the totals equal, and leave {flag(name)} nothing to do"
            refuse(given, reason, "normalize")
    if given["unbalanced"]:
        reason = "cannot go with --unbalanced, which lets any weight be exceeded"
        refuse(given, reason, "at_most", "capacity", "unmatched", "mass")
    if given["mass"]:
        refuse(given, "cannot go with --mass, which fixes how much moves", "unmatched", "at_most")
    if given["groups"]:
        refuse(given, "cannot go with --groups", "source_groups", "target_groups")
    if len(given["source_groups"] or ()) != len(given["target_groups"] or ()):
        both = given["source_groups"] or given["target_groups"]
        message = "--source-groups and --target-groups must name as many columns"
        raise WrongLine(message, groups=both, source_groups=None, target_groups=None)


def _check_cost(given: Options) -> None:
    """Tell from the arguments whether the cost is a matrix, a list of pairs or points."""
    inputs, given["cost"] = given["inputs"], None
    if len(inputs) > 2:
        raise WrongLine(f"give a COST, or two files of points, and not {len(inputs)} arguments")
    if len(inputs) == 2:
        refuse(given, "cannot go with two files of points", *SIDES)
        given["source"], given["target"] = inputs
    elif inputs:
        given["cost"] = inputs[0]
        points = ("source_columns", "target_columns", "metric", "scale")
        refuse(given, "is for points, but a COST was given", *points)
        if not (is_table(inputs[0]) or _is_matrix(inputs[0])):
            raise WrongLine("COST is zarr, .npy, CSV or Parquet; for points, give two files")
        for side in SIDES:
            used = any(inference.named(given, name) for name in inference.ROLES[side])
            if not (used or (is_table(inputs[0]) and is_table(given[side]))):
                refuse(given, "is for points, but a COST was given", side)
    elif not (given["source"] or given["target"]):
        raise WrongLine("give a COST, or two files of points")
    elif not (given["source"] and given["target"]):
        raise WrongLine("give both --source and --target")
    if not is_table(given["cost"]):
        refuse(given, "is for a table of pairs; for points, use --source-columns", "columns")
    if not (given["cost"] and _is_matrix(given["cost"])):
        refuse(given, "is for a stored COST", "component", "kernel")


def _is_matrix(path: str) -> bool:
    return format_of(path) == "zarr" or path.lower().endswith(".npy")


def _check_files(given: Options, *options: str) -> None:
    """Refuse a local file that is not there, and settings for a format that no file has."""
    paths = {name: given[name] for name in options if given[name] is not None}
    formats = set(map(format_of, paths.values()))
    if "text" not in formats:
        refuse(given, "is for CSV files, and none was given", "decimal", "encoding")
    if "zarr" not in formats:
        refuse(given, "is for zarr stores, and none was given", "missing_chunks")
    for name, path in paths.items():
        location = Location.of(path)
        if location.is_local and "*" not in path and not os.path.exists(location.url):
            folder, file = os.path.split(location.url)
            near = (
                get_close_matches(file, os.listdir(folder), 1, 0.85)
                if os.path.isdir(folder)
                else []
            )
            if not near:
                raise FileNotFoundError(f"{location} does not exist")
            meant, inputs = os.path.join(os.path.dirname(path), near[0]), given.get("inputs", ())
            mend = {"inputs": tuple(meant if own == path else own for own in inputs)}
            raise WrongLine(
                f"{location} does not exist", **mend if path in inputs else {name: meant}
            )


def _check_metric(given: Options) -> None:
    if (metric := given["metric"]) not in (None, *METRICS):
        near = get_close_matches(metric.lower(), METRICS, 1)
        message = f"--metric must be one of {', '.join(METRICS)}, not {metric!r}"
        raise WrongLine(message, metric=near[0] if near else None)


def _check_cluster(given: Options) -> None:
    places = [name for name in ("scheduler", "scheduler_file", "workers") if is_given(given[name])]
    if places[1:]:
        message = "give only one of --scheduler, --scheduler-file and --workers"
        raise WrongLine(message, **dict.fromkeys(places[1:]))
    if not given["workers"]:
        refuse(given, "needs --workers", "memory_limit")
    if given["workers"] or not places:
        refuse(given, "needs --scheduler or --scheduler-file", "wait_for_workers")


def _check_zarr_output(given: Options, otherwise: str = "") -> None:
    """A name such as cost.npy would hide a zarr store from every reader, ours included."""
    path = given["out"]
    if format_of(path) != "zarr" or path.lower().endswith(
        (".zip", ".json", ".h5", ".hdf5", ".xlsx")
    ):
        message = f"--out is a zarr store, which is a folder; end its name in .zarr{otherwise}"
        raise WrongLine(message, out=_renamed(path, ".zarr"))


def _check_table_output(given: Options, *inputs: str) -> None:
    """Find out before the work whether a table can be written."""
    location = Location.of(given["out"])
    if format_of(given["out"]) == "parquet":
        require_parquet()
    if location.is_local:
        if os.path.isdir(location.url):
            raise ValueError(f"{location} is a folder; choose another path")
        Location(os.path.dirname(location.url)).check_room()
    if location.followed() in [
        Location.of(given[name]).followed() for name in inputs if given[name]
    ]:
        stem, suffix = os.path.splitext(given["out"])
        raise WrongLine(f"{location} is also an input", out=f"{stem}-matched{suffix}")
    if not given["overwrite"] and location.exists():
        raise WrongLine(f"{location} exists; replace it with --overwrite", overwrite=True)


def _renamed(path: str, suffix: str) -> str:
    return os.path.splitext(path)[0] + suffix
