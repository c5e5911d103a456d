"""Hosts that share nothing, and a real S3 server. `make hosts` runs the checks in `checks.py`."""
