"""Users, groups and grants from the command line, with and without a running daemon."""

import urllib.error

import pytest

from tests.support.accounts import PASSWORD, SECRET


@pytest.fixture
def run(workspace):
    def run(command, password=PASSWORD):
        finished = workspace.run(*command.split(), stdin=f"{password}\r\n".encode())
        return (finished.stderr if finished.returncode else finished.stdout).decode().strip()

    return run


def test_accounts_made_before_the_daemon_starts_and_changed_while_it_runs(workspace, run):
    assert run("users add ann") == "added ann"
    assert run("users groups add editors ann") == "editors  ann"
    assert run("grants add --group editors docs write") == "group editors  docs  write"
    assert run("grants add --group editors docs read") == "group editors  docs  read, write"
    daemon = workspace.serve(MDDB_AUTH_ENABLED="true", MDDB_AUTH_JWT_SECRET=SECRET)
    token = daemon.rest("auth/login", username="ann", password=PASSWORD)["token"]

    def rights():
        me = daemon.rest("auth/me", token)
        return me["mayRead"], me["mayWrite"]

    assert rights() == (["docs"], ["docs"])
    assert run("grants revoke --group editors docs write") == "group editors  docs  read"
    assert rights() == (["docs"], [])
    assert run("users groups remove-member editors ann") == "editors  no members"
    assert rights() == ([], [])
    assert workspace.json("users", "groups", "add-member", "editors", "ann")["members"] == ["ann"]

    run("grants add ann * admin")
    assert run("users list") == "ann  admin  in editors"
    assert run("grants list").splitlines() == ["user ann  *  admin", "group editors  docs  read"]
    assert workspace.json("grants", "list", "ann") == daemon_grants(daemon, token)
    assert "would leave no admin" in run("grants revoke ann *")

    run("users password ann", "battery staple")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        rights()
    assert daemon.rest("auth/login", username="ann", password="battery staple")["token"]


def daemon_grants(daemon, token):
    return {"permissions": daemon.rest("auth/permissions?username=ann", token)}


def test_a_mistake_is_named_and_changes_nothing(workspace, run):
    assert "there is no database" in run("users list")
    run("users add ann")
    run("users groups add editors")
    assert "a password must have" in run("users add bob", "short")
    assert "there is no user 'bob'" in run("users groups add-member editors ann bob")
    assert "'ann' is not a member" in run("users groups remove-member editors ann")
    assert "there is no group 'ann'" in run("grants add --group ann docs read")
    assert "has no grant of its own" in run("grants revoke ann docs")
    assert run("users groups remove editors") == "removed editors"
    assert run("users remove ann") == "removed ann"
    assert workspace.json("users", "list") == {"users": []}
