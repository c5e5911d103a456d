"""The messages for data that is missing, which all readers share."""

import socket

FILL_ADVICE = (
    ". If the writer left out chunks that hold only the fill value, say so with "
    "open_cost(..., missing_chunks='fill') or --missing-chunks fill"
)
MISSING = "it is missing" + FILL_ADVICE


def unseen(location: object) -> FileNotFoundError:
    """The error for a store that the driver saw and this process does not."""
    return FileNotFoundError(
        f"a worker on {socket.gethostname()} cannot see {location}. It was removed, or it is not "
        "on a file system or object store that the driver and all workers share"
    )
