#!/usr/bin/env bash
# Send the population of US cities to airports, in proportion to their traffic.
#
#   examples/cities.sh 2014_us_cities.csv 2011_february_us_airport_traffic.csv [FOLDER]
#
# Both files are from https://github.com/plotly/datasets (MIT licence). The first needs the
# columns lat, lon and pop; the second lat, long and cnt. The results go to FOLDER, by default
# cities-result. Needs dask-screenkhorn, with its 'tables' extra, on the PATH.
set -euo pipefail

if [ $# -lt 2 ] || [ $# -gt 3 ]; then
    echo "usage: $0 CITIES.csv AIRPORTS.csv [FOLDER]" >&2
    exit 2
fi
out=${3:-cities-result}

# People and flights have different totals, hence --normalize. The cost and --reg are in km.
dask-screenkhorn solve \
    --source "$1" --source-columns lat,lon --source-weight-column pop \
    --target "$2" --target-columns lat,long --target-weight-column cnt \
    --metric haversine --normalize --reg 20 \
    --out "$out/result.zarr" --overwrite

dask-screenkhorn info "$out/result.zarr" --json > "$out/summary.json"

# Each city's three main airports, and the mean place that its people go to.
dask-screenkhorn export "$out/result.zarr" --top-k 3 --out "$out/airports.csv" --overwrite
dask-screenkhorn export "$out/result.zarr" --barycentric --out "$out/destinations.csv" --overwrite
