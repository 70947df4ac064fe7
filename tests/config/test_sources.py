from pathlib import Path
from typing import get_args

import pytest
from pydantic.alias_generators import to_camel

from config.settings import Settings, setting_names
from config.sources import BadSettings, load
from mcp_endpoint import PINNABLE_REVISIONS


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "mddb.yaml").write_text(text)
        return path

    return write


def test_a_flag_overrides_a_variable_which_overrides_the_file(file):
    path = file("database: {path: file.db, mode: read}\nmcp:\n  serverInfo: {name: filed}")
    variables = {"MDDB_PATH": "variable.db", "MDDB_MODE": "write", "MDDB_MCP_SERVER_NAME": " "}
    settings, warnings = load({"db": "flag.db"}, variables | {"MDDB_CONFIG": str(path)}, None)
    assert (str(settings.path), settings.mode) == ("flag.db", "write")
    assert (settings.mcp_server_name, warnings) == ("filed", [])


@pytest.mark.parametrize(
    ("flags", "variables", "address"),
    [
        ({}, {}, "localhost:8080"),
        ({}, {"MDDB_HTTP_PORT": "11023"}, "localhost:11023"),
        ({}, {"MDDB_HTTP_PORT": ":1", "MDDB_ADDR": "10.0.0.1:2"}, "10.0.0.1:1"),
        ({}, {"MDDB_HTTP_ADDR": ":1", "MDDB_ADDR": ":2"}, ":1"),
        ({"http-addr": "[::1]:3"}, {"MDDB_HTTP_PORT": "1"}, "[::1]:3"),
    ],
)
def test_a_port_changes_only_the_port(flags, variables, address):
    assert str(load(flags, variables, None).settings.rest_address) == address


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("0.5", 0.5), ("250ms", 0.25), ("1h30m", 5400), ("2d", 172800)],
)
def test_durations(text, seconds):
    assert load({}, {"MDDB_FTS_TIMEOUT": text}, None).settings.fts_timeout == seconds


@pytest.mark.parametrize(
    ("variable", "value", "takes"),
    [
        ("MDDB_MCP_PROTOCOL_VERSION", "2025-06-18", "'2026-07-28' or '2025-11-25'"),
        ("MDDB_MODE", "raed", "'read', 'write' or 'wr'"),
        ("MDDB_HTTP_PORT", "70000", "a port"),
        ("MDDB_ADDR", "8080", "host:port"),
        ("MDDB_ADDR", "a..b:0", "host:port"),
        ("MDDB_MCP_STDIO", "maybe", "boolean"),
        ("MDDB_FTS_TIMEOUT", "soon", "duration"),
        ("MDDB_FTS_TIMEOUT", "0", "greater than 0"),
        ("MDDB_MAX_PAGE_SIZE", "199", "greater than or equal to 200"),
        ("MDDB_MCP_TOOLSETS", "core,cor", "'all'"),
        ("MDDB_FTS_DEFAULT_LANG", "x" * 65, "at most"),
    ],
)
def test_a_bad_value_is_named_with_what_the_setting_accepts(variable, value, takes):
    with pytest.raises(BadSettings) as refused:
        load({}, {variable: value}, None)
    assert f"{variable} is {value!r}" in str(refused.value)
    assert takes in str(refused.value)


def test_the_protocol_version_setting_accepts_the_revisions_that_the_endpoint_supports():
    pins, _ = get_args(Settings.model_fields["mcp_protocol_version"].annotation)
    assert get_args(pins) == PINNABLE_REVISIONS


def test_the_file_keeps_dates_as_text_and_takes_lists(file):
    path = file("mcp:\n  protocolVersion: 2025-11-25\nhttp:\n  allowedHosts: [a.test, b.test]")
    settings = load({}, {}, path).settings
    assert settings.mcp_protocol_version == "2025-11-25"
    assert settings.allowed_hosts == ("a.test", "b.test")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a: [", "not valid YAML"), ("- a", "name: value"), ("database: {mode: x}", "database.mode")],
)
def test_an_invalid_file_stops_startup(file, text, cause):
    with pytest.raises(BadSettings, match=cause):
        load({}, {}, file(text))


def test_a_missing_file_stops_startup(tmp_path):
    with pytest.raises(BadSettings, match="No such file"):
        load({}, {}, tmp_path / "absent.yaml")


def test_each_unknown_name_gets_one_warning(file):
    variables = {"MDDB_HTTP_PROT": "1", "MDDB_GEO_ENABLED": "false", "HOME": "/"}
    warnings = load({"grpc-addr": ":1"}, variables, file("vector: {bits: 8}")).warnings
    named = [warning.split()[0] for warning in warnings]
    assert named == ["vector.bits", "MDDB_GEO_ENABLED", "MDDB_HTTP_PROT", "--grpc-addr"]
    assert "did you mean MDDB_HTTP_PORT?" in warnings[2]


def test_a_bad_secret_is_named_and_not_shown():
    with pytest.raises(BadSettings, match="MDDB_MCP_API_KEYS is not valid") as refusal:
        load({}, {"MDDB_MCP_API_KEY_ENABLED": "1", "MDDB_MCP_API_KEYS": "hunter2:a,:b"}, None)
    assert "hunter2" not in str(refusal.value)


def test_an_unsupported_security_setting_is_never_ignored():
    with pytest.raises(BadSettings, match="needs MDDB_AUTH_JWT_SECRET"):
        load({}, {"MDDB_AUTH_ENABLED": "true"}, None)
    with pytest.raises(BadSettings, match="no effect unless MDDB_MCP_API_KEY_ENABLED"):
        load({}, {"MDDB_MCP_API_KEYS": "key"}, None)
    with pytest.raises(BadSettings, match="unset MDDB_ENCRYPTION_KEY, since"):
        load({}, {"MDDB_ENCRYPTION_KEY": "key"}, None)
    with pytest.raises(BadSettings, match="no OAuth"):
        load({}, {"MDDB_MCP_OAUTH_ENABLED": "true"}, None)


def test_a_tilde_is_the_home_folder():
    assert load({}, {"MDDB_PATH": "~/a.db"}, None).settings.path == Path.home() / "a.db"


def test_every_plain_limit_has_the_same_name_in_the_file():
    for setting in Settings.model_fields:
        if setting.startswith("max_"):
            assert (
                setting_names(setting).file_key
                == f"limits.{to_camel(setting.removeprefix('max_'))}"
            )
