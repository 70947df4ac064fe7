# Any Debian-based image with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
# Such as "embeddings,convert,postgres".
ARG EXTRAS=
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY config config
COPY mcp_endpoint mcp_endpoint
COPY mddbd mddbd
COPY storage storage
RUN python3 -m venv /opt/mddbd \
    && /opt/mddbd/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE_IMAGE}
# git and ssh are for --git. wget is for the health check of compose files written for MDDB.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client wget \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 1000 mddb \
    && useradd --uid 1000 --gid 1000 --home-dir /data mddb \
    && install --directory --owner 1000 --group 1000 /data /data/backups
COPY --from=build /opt/mddbd /opt/mddbd

# These addresses are not loopback, so the daemon starts only if MDDB_AUTH_ENABLED is set. Leave it
# unset here: only whoever publishes the ports knows if `false` is safe.
ENV PATH=/opt/mddbd/bin:$PATH \
    MDDB_PATH=/data/mddb.db \
    MDDB_ADDR=:8080 \
    MDDB_MCP_ADDR=:9000 \
    MDDB_LOG_FORMAT=json
USER 1000:1000
WORKDIR /data
VOLUME /data
EXPOSE 8080 9000
# It asks over the database's own socket, so no port, certificate or credential matters to it.
HEALTHCHECK --interval=30s --timeout=10s --start-period=15s --retries=3 CMD mddbd health
ENTRYPOINT ["mddbd"]
