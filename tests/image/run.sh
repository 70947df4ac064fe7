#!/usr/bin/env bash
# Builds the image, runs it, searches it and stops it. Ports 8080 and 9000 must be free.
# Without a Docker engine it needs root, buildah and debootstrap, and makes its own base image.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
server=""
fail() { echo "image test failed: $*" >&2; exit 1; }

if docker info >/dev/null 2>&1; then
    name="mddbd-image-test-$$"
    build() { docker build --tag "$name" .; }
    inside() { docker run --rm -i -v "$name:/data" -v "$PWD/docs:/docs:ro" --entrypoint "" "$name" "$@"; }
    run_server() {
        exec docker run --rm --name "$name" -v "$name:/data" -e MDDB_AUTH_ENABLED=false \
            -p 127.0.0.1:8080:8080 -p 127.0.0.1:9000:9000 "$name"
    }
    terminate() { docker kill --signal TERM "$name" >/dev/null; }
    health_check() { docker exec "$name" sh -c "$(docker inspect -f '{{index .Config.Healthcheck.Test 1}}' "$name")"; }
    remove() { docker volume rm --force "$name" && docker image rm --force "$name"; }
else
    buildah=(buildah --storage-driver vfs --root "$work/images" --runroot "$work/run")
    run=("${buildah[@]}" run --isolation chroot -v "$work/data:/data" -v "$PWD/docs:/docs:ro")
    build() {
        debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
            bookworm "$work/base" >"$work/debootstrap.log"
        # So that pip in the build trusts what this machine trusts.
        cp /etc/ssl/certs/ca-certificates.crt "$work/base/etc/ssl/certs/"
        base=$("${buildah[@]}" from scratch)
        "${buildah[@]}" add --quiet "$base" "$work/base" /
        "${buildah[@]}" config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
        "${buildah[@]}" commit --quiet --rm "$base" base
        "${buildah[@]}" build --isolation chroot --format docker --build-arg BASE_IMAGE=base --tag mddbd .
        container=$("${buildah[@]}" from mddbd)
        install --directory --owner 1000 --group 1000 "$work/data"
    }
    configured() { "${buildah[@]}" inspect --type image --format "$1" mddbd; }
    inside() { "${run[@]}" "$container" -- "$@"; }
    run_server() {
        inside env MDDB_AUTH_ENABLED=false sh -c "echo \$\$ >/data/pid; exec $(configured '{{index .Docker.Config.Entrypoint 0}}')"
    }
    # buildah answers SIGTERM with SIGKILL, so the signal goes to the server's own id.
    terminate() { kill -TERM "$(cat "$work/data/pid")"; }
    health_check() { inside sh -c "$(configured '{{index .Docker.Config.Healthcheck.Test 1}}')"; }
    remove() { :; }
fi

clean_up() {
    if [ -n "$server" ]; then terminate && wait "$server"; fi
    remove >/dev/null
    rm -rf "$work"
}
trap 'set +e; clean_up' EXIT

start() {
    run_server &
    server=$!
    curl --silent --fail --output /dev/null --retry 120 --retry-delay 1 --retry-all-errors \
        localhost:8080/health
}

stop() {
    terminate
    wait "$server" || fail "SIGTERM ended it with status $?"
    server=""
}

expect() {
    local wanted=$1 answer
    answer=$("${@:2}")
    [[ $answer == *"$wanted"* ]] || fail "expected $wanted, and got: $answer"
}

build
[ "$(inside id -u)" = 1000 ] || fail "it does not run as uid 1000"
refusal=$(inside timeout 60 mddbd 2>&1) && fail "it starts without a choice about authentication"
expect MDDB_AUTH_ENABLED=false echo "$refusal"

start
health_check || fail "its health check does not pass"
expect '"addr":":9000"' curl --silent localhost:8080/v1/config
expect console/main.js curl --silent localhost:8080/
expect '0 failed' inside mddbd import /docs --collection docs
expect '"key":"mcp-protocol.md"' curl --silent localhost:9000/mcp -d '{"jsonrpc":"2.0","id":1,
    "method":"tools/call","params":{"name":"full_text_search","arguments":{"query":"handshake"}}}'
expect MDDB_ALLOWED_HOSTS curl --silent --header 'Host: elsewhere.example' localhost:8080/v1/stats
stop
if inside mddbd health 2>/dev/null; then fail "its health check passes with no server"; fi
[ "$(inside ls /data/mddb.db-wal 2>/dev/null)" = "" ] || fail "it did not close the database"

start
expect '"key":"mcp-protocol.md"' curl --silent localhost:8080/v1/fts -d '{"query":"handshake"}'
stop
echo "image test passed"
