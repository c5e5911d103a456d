#!/bin/sh
# Usage: with-tls.sh FOLDER COMMAND...
# Runs a command with Dask set to require TLS, with what certificates.sh left in FOLDER.
set -eu
folder=$(realpath "$1")
shift
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$folder/ca.pem"
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$folder/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$folder/key.pem"
done
exec "$@"
