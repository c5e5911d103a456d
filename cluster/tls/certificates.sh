#!/bin/sh
# Usage: certificates.sh FOLDER
# Makes an authority, and one certificate for the scheduler, the workers and the driver. Copy
# FOLDER to each host. Whoever can read it can run any code on the cluster.
set -eu
umask 077
mkdir "$1"
cd "$1"
request="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 90"
$request -subj /CN=dask-authority -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
$request -subj /CN=dask -addext basicConstraints=critical,CA:FALSE -CA ca.pem -CAkey ca.key \
    -keyout key.pem -out cert.pem
rm ca.key
