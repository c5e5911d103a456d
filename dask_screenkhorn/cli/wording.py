"""The library's messages in the command line's terms."""

import re

_ARGUMENTS = "reg|tol|max_iter|ns_budget|nt_budget|unbalanced|scale|component|chunks|workdir"
_ALONE = r"(?<![\w/.'\"-])"  # not within a path, a quoted name or a flag
_SIDES = {"a": "source", "b": "target", "X": "source", "Y": "target"}


def _flags(text: str) -> str:
    return re.sub(rf"{_ALONE}({_ARGUMENTS})\b", lambda m: "--" + m[1].replace("_", "-"), text)


# Each pattern is a phrase of ours, so that the names of a user's files and columns are left alone.
_PHRASES = (
    (r"\bat_most='(source|target)'", r"--at-most \1"),
    (r"^capacities (?=must|are)", "the targets' weights are capacities, and "),
    (r", or use sinkhorn with unbalanced=", ", or use --method sinkhorn with --unbalanced"),
    (r"(overwrite=True|component=) or (?=--)", ""),
    (r"Kernel\(path\), or (?=--)", ""),
    (r"(open_cost\([^,()]*, )?missing_chunks=.fill.\)?,? or (?=--)", ""),
    (r"pass it without Kernel", "leave out --kernel"),
    (r"pass it with load\(path, M\)", "give it with --cost"),
    (r"\b([Uu]se) (sinkhorn|emd|assign)\b", r"\1 --method \2"),
    (r"Pass a workdir", "Pass a --workdir"),
    (r"a number as scale", "a number as --scale"),
    (r"^k is\b", "--top-k is"),
    (r"^M\[", "the cost's entry M["),
    (r"^K\[", "the kernel's entry K["),
    (r"^M\b(?= (is|has|must))|(?<= of )M(?= has| /)|(?<= to )M$", "the cost"),
    (r"^a sums to (\S+) and b to", r"the sources' weights sum to \1 and the targets' to"),
    (r"transport of a to b", "transport between the given weights"),
    (r"^([ab]) sums to", lambda m: f"--{_SIDES[m[1]]}-weights: the column sums to"),
    (r"^([ab])\[(\d+)\]", lambda m: f"--{_SIDES[m[1]]}-weights: weight number {int(m[2]) + 1}"),
    (r"^([XY])\[(\d+)\]", lambda m: f"--{_SIDES[m[1]]}: point number {int(m[2]) + 1}"),
    (r"(?<=; )([XY])(?= has \d+$)", lambda m: f"--{_SIDES[m[1]]}"),
    (rf"^({_ARGUMENTS})(?= must| applies)", lambda m: _flags(m[0])),
    (rf"{_ALONE}({_ARGUMENTS})=(\S?)", lambda m: _flags(m[1]) + (m[2] and f" {m[2]}")),
    (rf"\b[Rr]aise ({_ARGUMENTS})((, | or )({_ARGUMENTS}))*\b", lambda m: _flags(m[0])),
)  # fmt: skip


def in_flags(message: object) -> str:
    """A message that names Python's arguments, naming flags instead."""
    text = str(message)
    for pattern, replacement in _PHRASES:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text
