# `boxwood serve` on the run-only install. docs/guides/deployment.md says how to build and run it.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
ARG EXTRAS=networks
COPY . /source
RUN python -m venv --without-pip /opt/boxwood
RUN python -m pip --python /opt/boxwood/bin/python install --no-cache-dir --no-compile \
    "/source/run-only[serve,${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/boxwood /opt/boxwood
# The user has no home, and sliding-window detectors cache their compiled kernels.
ENV PATH="/opt/boxwood/bin:${PATH}" HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", \
    "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
# Requests need the token in BOXWOOD_TOKEN. Give it to `docker run`, so that no layer holds it.
ENTRYPOINT ["boxwood", "serve", "--host", "0.0.0.0", "--port", "8000"]
CMD ["/model.boxwood"]
