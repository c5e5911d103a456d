"""Waiting for a remote store that is briefly down. An S3 client's own retries end in seconds."""

import logging
import time

log = logging.getLogger("dask_screenkhorn")

PATIENCE = 60.0  # seconds: enough for a server to restart, and little if it has gone for good
LONGEST_PAUSE = 3.0  # seconds between two tries

# Python's, botocore's and aiohttp's errors of the network, by name since the last two are optional.
_NO_ANSWER = {
    "ConnectionError", "TimeoutError", "HTTPClientError", "ClientConnectionError",
    "ClientPayloadError",
}  # fmt: skip
_UNAVAILABLE = (500, 502, 503, 504)

# When each store that is down first failed. All requests to it share that one deadline.
_down_since: dict[str, float] = {}


def is_outage(error: BaseException | None) -> bool:
    """Whether an error, or its cause, says that a server is out of reach or cannot serve now."""
    if error is None:
        return False
    response = getattr(error, "response", None)
    answer = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    return (
        answer.get("HTTPStatusCode", getattr(error, "status", None)) in _UNAVAILABLE
        or any(kind.__name__ in _NO_ANSWER for kind in type(error).__mro__)
        or is_outage(error.__cause__)
    )


def next_pause(store: str, reason: str) -> float | None:
    """The seconds to wait before a failed request is made again, or None if it is too late."""
    if store not in _down_since:
        log.warning("%s is down (%s); trying again for %.0f s", store, reason, PATIENCE)
    waited = time.monotonic() - _down_since.setdefault(store, time.monotonic())
    return min(0.1 + waited / 2, LONGEST_PAUSE) if waited < PATIENCE else None


def answered(store: str) -> None:
    _down_since.pop(store, None)
