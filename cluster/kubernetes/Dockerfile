# From the repository's root: docker build -f cluster/kubernetes/Dockerfile -t dask-screenkhorn .
FROM python:3.11-slim
COPY pyproject.toml README.md /source/
COPY dask_screenkhorn /source/dask_screenkhorn
RUN pip install --no-cache-dir "/source[s3]" && useradd --create-home --uid 1000 dask
USER 1000
WORKDIR /home/dask
ENV NUMBA_CACHE_DIR=/tmp/numba
