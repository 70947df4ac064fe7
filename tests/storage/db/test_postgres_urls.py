"""URLs as managed services issue them, against a real server with TLS, and a real PgBouncer."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
import trustme

pytest.importorskip("asyncpg", reason="needs the `postgres` extra")

from storage.backup.copy import copy_database
from storage.db.connect import open_engine
from storage.db.postgres import connection
from storage.errors import Unavailable
from storage.store import Store
from tests.support.ports import free_port, is_listening
from tests.support.postgres import installed_postgres, query_postgres
from tests.support.postgres_cluster import running_postgres
from tests.support.storage import at, put
from tests.support.waiting import eventually_sync

USER = "nobody" if os.geteuid() == 0 else None
USES_TLS = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def secured():
    """A TLS server's URL without parameters, and the file of its certificate authority."""
    with running_postgres(installed_postgres(), syncs=False) as cluster:
        authority, key = trustme.CA(), cluster.folder / "server.pem"
        authority.cert_pem.write_to_path(trusted := cluster.folder / "authority.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
        key.chmod(0o600)
        if USER:
            shutil.chown(key, USER)
        cluster.stop()
        with (cluster.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"ssl = on\nssl_cert_file = '{key}'\nssl_key_file = '{key}'\n")
        cluster.start()
        yield cluster.url.partition("?")[0], trusted


@pytest.fixture
def system_authorities(monkeypatch, tmp_path):
    """A stand-in for the system's CA file, with an authority that signed nothing."""
    trustme.CA().cert_pem.write_to_path(file := tmp_path / "system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    monkeypatch.setenv("HOME", str(tmp_path))
    return file


async def fetch_value(url, sql):
    async with open_engine(url) as engine:
        [(value,)] = await engine.fetch(sql)
        return value


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require&channel_binding=require",
        "sslmode=require&channel_binding=prefer&connect_timeout=15&options=-c%20work_mem%3D8MB",
        "sslmode=require&supa=base-pooler.x&pgbouncer=true",
        "sslmode=verify-full&sslrootcert={trusted}&target_session_attrs=read-write",
        "sslmode=verify-full",
        "sslrootcert=system",
        "ssl=true&application_name=mine&keepalives=1&keepalives_idle=30&gssencmode=disable",
        "schema=public&connection_limit=5&pool_timeout=10&socket_timeout=5&sslaccept=strict",
    ],
)
async def test_a_managed_services_url_connects_over_tls(secured, system_authorities, query):
    url, trusted = secured
    shutil.copy(trusted, system_authorities)
    assert await fetch_value(f"{url}?{query.format(trusted=trusted)}", USES_TLS) is True


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sslmode=require&channel_binding=require", "how mddbd meets channel_binding=require"),
        ("sslmode=require&sslaccept=strict", "its certificate"),
        ("sslmode=require&sslrootcert=system", "its certificate"),
        ("sslmode=disable&channel_binding=require", "needs TLS"),
        ("sslmode=verify-ca", "set sslrootcert"),
        ("sslmode=verify-full&sslrootcert=/absent.pem", "sslrootcert cannot be read"),
        ("channel_binding=requrie", "channel_binding: use disable or"),
        ("require_auth=scram-sha-256", "cannot honour the PostgreSQL parameter require_auth"),
        ("gssencmode=require", "cannot honour the PostgreSQL parameter gssencmode"),
        ("target_session_attrs=standby", "target_session_attrs"),
        ("connect_timeout=soon", "whole seconds"),
        ("unheard_of=1", 'unrecognized configuration parameter "unheard_of"'),
    ],
)
async def test_a_requirement_that_is_not_met_is_refused(secured, system_authorities, query, cause):
    with pytest.raises(Unavailable, match=cause):
        await fetch_value(f"{secured[0]}?{query}", "SELECT 1")


async def test_channel_binding_checks_the_host_name(secured):
    url, trusted = secured
    query = f"?sslmode=verify-ca&sslrootcert={trusted}"
    misnamed = url.replace("127.0.0.1", "localhost") + query
    assert await fetch_value(misnamed, USES_TLS)
    with pytest.raises(Unavailable, match="its certificate cannot be verified"):
        await fetch_value(f"{misnamed}&channel_binding=require", USES_TLS)


@pytest.mark.parametrize("source", ["environment", "service file"])
async def test_a_requirement_from_outside_the_url_counts(
    secured, system_authorities, source, monkeypatch, tmp_path
):
    if source == "environment":
        monkeypatch.setenv("PGCHANNELBINDING", "require")
    else:
        (tmp_path / ".pg_service.conf").write_text("[ours]\nchannel_binding=require\n")
    with pytest.raises(Unavailable, match="its certificate cannot be verified"):
        await fetch_value(f"{secured[0]}?service=ours", USES_TLS)


async def test_prismas_schema_chooses_the_schema(postgres):
    url, _, schema = postgres.url().rpartition("&search_path=")
    assert await fetch_value(f"{url}&schema={schema}", "SELECT current_schema()") == schema


async def test_connect_timeout_is_used():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=1"
        with pytest.raises(Unavailable, match="within 1 s"):
            await fetch_value(url, "SELECT 1")


@contextmanager
def pooled(postgres, mode, **settings):
    """The URL of the test's schema, through a PgBouncer."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs pgbouncer")
    cluster, port = postgres.cluster, free_port()
    (users := cluster.folder / "users.txt").write_text(f'"mddbd" "{cluster.password}"\n')
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
    settings |= {"auth_type": "plain", "auth_file": users, "pool_mode": mode}
    lines = ["[databases]", f"postgres = host=127.0.0.1 port={cluster.port}", "[pgbouncer]"]
    lines += [f"{name} = {value}" for name, value in settings.items()]
    (file := cluster.folder / "pgbouncer.ini").write_text("\n".join(lines))
    with subprocess.Popen([program, "--quiet", file], user=USER) as process:
        try:
            eventually_sync(lambda: process.poll() is not None or is_listening(port))
            yield postgres.url().replace(f":{cluster.port}/", f":{port}/")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("mode", "round_robin"), [("transaction", 0), ("transaction", 1), ("statement", 0)]
)
async def test_a_pooler_that_shares_sessions_is_refused(
    postgres, tmp_path, monkeypatch, mode, round_robin
):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 2)
    async with Store.open(tmp_path / "source.db"):
        pass
    with pooled(postgres, mode, server_round_robin=round_robin) as url:
        if round_robin:  # With several idle servers, no two statements in a row share one.
            busy = [await connection.asyncpg.connect(url.partition("&")[0]) for _ in range(3)]
            for statement in ("BEGIN", "COMMIT"):
                for client in busy:
                    await client.execute(statement)
            for client in busy:
                await client.close()
        with pytest.raises(Unavailable, match="pooler in transaction mode"):
            await fetch_value(url, "SELECT 1")
        with pytest.raises(Unavailable, match="pooler in transaction mode"):
            await copy_database(tmp_path / "source.db", url)
    tables = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()"
    assert query_postgres(postgres.url(), tables) == [[]]


async def test_replicas_work_through_a_pooler_in_session_mode(postgres, tmp_path):
    with pooled(postgres, "session") as url:
        async with (
            Store.open(tmp_path / "one", url=url) as one,
            Store.open(tmp_path / "two", url=url) as two,
        ):
            await put(one, text="amber")
            await two.log.wait_past(0)
            assert (await two.documents.get(at())).body == b"amber"
    assert query_postgres(postgres.url(), "SELECT key FROM documents") == [[("a.md",)]]
