"""Checking a line against its tables' headers, and inferring what they leave in no doubt."""

from collections.abc import Sequence
from difflib import get_close_matches

from ..io.headers import Header, read_header
from ..io.kinds import is_table
from ..io.location import Location
from ..io.names import degree_kinds, find_column, name_key, words_of
from .mending import Options, WrongLine, flag
from .options import SIDES

# The options that may name columns of each side's table, besides its coordinates.
ROLES = {
    "source": ("source_id", "source_weight_column", "source_groups", "groups", "unmatched"),
    "target": (
        "target_id", "target_weight_column", "target_groups", "groups", "capacity", "minimum",
    ),
}  # fmt: skip
_PAIR_WORDS = (
    {"source", "src", "from", "origin"},
    {"target", "dst", "to", "destination"},
    {"cost", "distance"},
)
_AXES = (["x", "y"], ["x", "y", "z"])


def named(given: Options, option: str) -> list[str]:
    """The columns that an option names. A number names none."""
    value = given.get(option)
    return value if isinstance(value, list) else [value] if isinstance(value, str) else []


def table_of(given: Options, option: str, side: str) -> str | None:
    """The file in which an option's columns are looked up."""
    own, weights = given[side], given[f"{side}_weights"]
    if option.endswith("weight_column"):
        return weights or own
    return own if own and not own.lower().endswith(".npy") else weights or own


def complete(given: Options) -> list[str]:
    """Check the names of columns, fill in the options that the headers imply, and say which."""
    headers = [_side_header(given, side) for side in SIDES]
    before = dict(given)
    if is_table(given["cost"]):
        _infer_pairs(given)
    elif not given["cost"]:
        _infer_points(given, headers)
    found = [
        (flag(name), ",".join(named(given, name)))
        for name in given
        if given[name] is not before[name] and given[name] != before[name]
    ]
    notes = [f"inferred {' '.join(map(' '.join, found))}"] if found else []
    for side, header in zip(SIDES, headers, strict=True):
        used = _keys(given, f"{side}_columns", *ROLES[side])
        if header and given[f"{side}_columns"] != before[f"{side}_columns"]:
            unused = [name for name in header.numeric if name_key(name) not in used]
            weighed = given[f"{side}_weights"] or given[f"{side}_weight_column"]
            if unused and not (weighed or given["capacity"]):
                notes.append(
                    f"every {side} weighs the same; to weigh them by {' or '.join(unused[:3])}, "
                    f"give --{side}-weight-column"
                )
    return notes


def checked_header(given: Options, path: str | None, *options: str) -> Header | None:
    """A table's header, if it has one. It must have the columns that these options name."""
    if not (path and is_table(path)):
        return None
    wanted = [name for option in options for name in named(given, option)]
    location = Location.of(path)
    header = read_header(location, wanted, given["decimal"], given["encoding"] or "utf-8-sig")
    for option in options if header else ():
        for name in named(given, option):
            try:
                find_column(name, header.names if header else (), location)
            except ValueError as error:
                near = get_close_matches(name, header.names if header else (), 1)
                names = [near[0] if own == name else own for own in named(given, option) if near]
                value = names if isinstance(given[option], list) else "".join(names)
                mend = {option: value} if near and near != [name] else {}
                raise WrongLine(f"{flag(option)}: {error}", **mend) from None
    return header


def _side_header(given: Options, side: str) -> Header | None:
    """The header of a side's table, once each of its options is known to have its columns."""
    own = [f"{side}_columns"]
    for option in filter(lambda option: named(given, option), ROLES[side]):
        if not (path := table_of(given, option, side)):
            needed = f"--{side}-weights or --{side}"
            if not option.endswith("weight_column"):
                needed = f"a table as --{side} or --{side}-weights"
            raise WrongLine(f"{flag(option)} needs {needed}", **{option: None})
        if path == given[side]:
            own.append(option)
        else:
            checked_header(given, path, option)
    return checked_header(given, given[side], *own)


def _keys(given: Options, *options: str) -> set[str]:
    return {name_key(name) for option in options for name in named(given, option)}


def _infer_pairs(given: Options) -> None:
    """Find a long table's three columns, and the ids of the tables that go with it."""
    header = checked_header(given, given["cost"], "columns")
    if not given["columns"]:
        names, numeric = (header.names, header.numeric) if header else ([], [])
        found = [[n for n in names if words & set(words_of(n).split())] for words in _PAIR_WORDS]
        by_name = [own[0] for own in found if len(own) == 1]
        if len(set(by_name)) == 3 and by_name[2] in numeric:
            given["columns"] = by_name
        elif len(names) == 3 and numeric == names[2:]:
            given["columns"] = names
        else:
            likely = [*names[:2], *[name for name in numeric if name not in names[:2]][:1]]
            points = _degrees(names) or {"x", "y"} <= set(map(name_key, names))
            raise WrongLine(
                f"one table is a list of pairs, and its columns ({', '.join(names) or 'unnamed'}) "
                "do not show which are the source, the target and the cost; name those with "
                "--columns. For points, give two tables, or --source and --target",
                **{"columns": likely} if len(likely) == 3 and not points else {},
            )
    if len(set(given["columns"])) != 3 or len(given["columns"]) != 3:
        raise WrongLine("--columns takes three: the source, the target and the cost", columns=None)
    if header:  # as the table spells them
        given["columns"] = [
            header.names[find_column(n, header.names, "")] for n in given["columns"]
        ]
    for side, column in zip(SIDES, given["columns"], strict=False):
        own = checked_header(given, path := given[side] or given[f"{side}_weights"])
        if own and not given[f"{side}_id"]:
            same = [name for name in own.names if name_key(name) == name_key(column)]
            if not (found_id := same[0] if same else _id_column(own)):
                message = f"--{side}-id must name the column of {Location.of(path)} with the ids"
                raise WrongLine(message, **{f"{side}_id": own.names[0]} if own.names[1:] else {})
            given[f"{side}_id"] = found_id


def _infer_points(given: Options, headers: Sequence[Header | None]) -> None:
    """Find the ids, the coordinates and the metric of tables of points."""
    free = []  # each side's columns that have no other use
    for side, header in zip(SIDES, headers, strict=True):
        roles = [option for option in ROLES[side] if table_of(given, option, side) == given[side]]
        taken, chosen = _keys(given, *roles), given[f"{side}_columns"]
        # Ids change how a separate file of weights is read, so they are then left to the user.
        wants_ids = given["inputs"] or is_table(given["out"]) or not chosen
        if header and wants_ids and not (given[f"{side}_id"] or given[f"{side}_weights"]):
            column = _id_column(header)
            if column and name_key(column) not in taken | _keys(given, f"{side}_columns"):
                given[f"{side}_id"] = column
        taken |= _keys(given, *roles)
        free.append(
            chosen or [n for n in header.names if name_key(n) not in taken] if header else []
        )
        if not all(headers) and is_table(given[side]) and not chosen:
            _refuse_roles(given, side, roles, header, free[-1])
    if all(headers) and not all(given[f"{side}_columns"] for side in SIDES):
        _infer_coordinates(given, [header for header in headers if header], free)
    chosen = [given[f"{side}_columns"] or [] for side in SIDES]
    if not given["metric"] and all(len(own) == 2 and _degrees(own) for own in chosen):
        given["metric"] = "haversine"


def _refuse_roles(
    given: Options, side: str, roles: list[str], header: Header | None, free: list[str]
) -> None:
    """Ids and weights must not count as coordinates, and an array does not show which do."""
    if used := [option for option in roles if named(given, option)]:
        likely = [name for name in free if header and name in header.numeric]
        message = f"{flag(used[0])} needs --{side}-columns for the coordinates"
        raise WrongLine(message, **{f"{side}_columns": likely} if likely else {})


def _infer_coordinates(given: Options, headers: list[Header], free: list[list[str]]) -> None:
    chosen = [given[f"{side}_columns"] for side in SIDES]
    keys = [{name_key(name): name for name in own} for own in free]
    numeric = [set(map(name_key, header.numeric)) for header in headers]
    common = numeric[0] & numeric[1] & set(keys[0]) & set(keys[1])
    shared = [key for key in keys[0] if key in common]
    all_numbers = all(header.numeric == own for header, own in zip(headers, free, strict=True))
    whole = all_numbers and all(header.names == header.numeric for header in headers)
    places = [_degrees(own) for own in free]
    if (
        whole
        and not given["inputs"]
        and not (all(places) and given["metric"] in (None, "haversine"))
    ):
        return  # --source and --target take every column of tables that hold only numbers
    if all(places) and all(len(own or "xy") == 2 for own in chosen):
        found = places
    elif any(own and len(own) == len(shared) for own in chosen) or (
        not any(chosen) and (sorted(shared) in _AXES or 0 < len(shared) == max(map(len, free)))
    ):
        found = [[own[key] for key in shared] for own in keys]
    else:
        axes = [key for key in shared if key in _AXES[1]] or shared
        likely = [[own[key] for key in axes] for own in keys]
        if not axes:
            likely = [
                [n for key, n in own.items() if key in k]
                for own, k in zip(keys, numeric, strict=True)
            ]
        listed = " and ".join(f"({', '.join(header.names)})" for header in headers)
        mend = {
            f"{side}_columns": own or new
            for side, own, new in zip(SIDES, chosen, likely, strict=True)
        }
        raise WrongLine(
            f"the columns {listed} do not show which are the coordinates; name those with "
            "--source-columns and --target-columns",
            **mend if len({len(own) for own in mend.values()}) == 1 and all(mend.values()) else {},
        )
    for side, own, new in zip(SIDES, chosen, found, strict=True):
        given[f"{side}_columns"] = own or new


def _degrees(names: list[str]) -> list[str]:
    """The latitude and the longitude, if there is just one of each."""
    kinds = degree_kinds(names)
    if kinds.count("latitude") == kinds.count("longitude") == 1:
        return [names[kinds.index("latitude")], names[kinds.index("longitude")]]
    return []


def _id_column(header: Header) -> str | None:
    """The column called id; the first, if it is text or ends in id; or the one name of places."""
    called, first = [name for name in header.names if name_key(name) == "id"], header.names[0]
    if len(called) == 1:
        return called[0]
    if first not in header.numeric or words_of(first).endswith(" id"):
        return first
    text = [name for name in header.names if name not in header.numeric]
    return text[0] if len(text) == 1 and _degrees(header.names) else None
