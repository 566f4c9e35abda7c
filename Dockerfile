# An image with actormpi and its examples: `docker build -t actormpi .`
# BASE is a Debian or Ubuntu image that has Python 3.11 or later, with venv and its headers.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/venv
COPY . /source
# WHEELS names a folder of the context with wheels of actormpi and its dependencies, as
# `pip wheel -w wheels .` makes them. They spare the compiler and the network.
ARG WHEELS=""
RUN if [ -n "$WHEELS" ]; then \
        /opt/venv/bin/pip install --no-cache-dir --no-index --find-links "/source/$WHEELS" actormpi; \
    else \
        apt-get update \
        && apt-get install --yes --no-install-recommends gcc libc6-dev \
        && /opt/venv/bin/pip install --no-cache-dir /source; \
    fi

FROM ${BASE}
COPY --from=build /opt/venv /opt/venv
COPY examples /app/examples
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /app
USER 10001:10001
CMD ["actormpi", "run", "-n", "4", "examples/heat.py"]
