#!/bin/sh
# Usage: scheduler.sh FOLDER [HOST [PORT]]
# HOST is this host's address on the cluster's network. The dashboard stays on loopback.
set -eu
exec "$(dirname "$0")/with-tls.sh" "$1" dask scheduler --protocol tls \
    --host "${2:-127.0.0.1}" --port "${3:-8786}" --dashboard-address 127.0.0.1:8787
