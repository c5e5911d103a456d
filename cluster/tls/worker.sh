#!/bin/sh
# Usage: [THREADS=1] [MEMORY=2GB] worker.sh FOLDER tls://SCHEDULER:8786 [HOST]
# HOST is this host's address on the cluster's network. The dashboard stays on loopback.
set -eu
exec "$(dirname "$0")/with-tls.sh" "$1" dask worker "$2" --protocol tls \
    --host "${3:-127.0.0.1}" --nthreads "${THREADS:-1}" --memory-limit "${MEMORY:-2GB}" \
    --dashboard-address 127.0.0.1:0
