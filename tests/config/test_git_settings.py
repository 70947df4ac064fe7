import pytest

from config import sources
from config.git_urls import GitUrl


def load(**variables):
    return sources.load({}, variables, None).settings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://host.test/a.git", ("https://host.test/a.git", "", "", None)),
        ("https://u:p%40@host.test/a#v1.0", ("https://host.test/a", "v1.0", "", ("u", "p@"))),
        ("https://token@host.test/a#:docs/", ("https://host.test/a", "", "docs", ("token", ""))),
        (
            "git@host.test:a/b.git#release/2:x/y",
            ("git@host.test:a/b.git", "release/2", "x/y", None),
        ),
        ("ssh://git@host.test:22/a", ("ssh://git@host.test:22/a", "", "", None)),
        ("git@host.test:a/b.git@v1:docs", ("git@host.test:a/b.git", "v1", "docs", None)),
        ("https://u:p.git@host.test/a", ("https://host.test/a", "", "", ("u", "p.git"))),
        ("/srv/my docs.git#main", ("/srv/my docs.git", "main", "", None)),
    ],
)
def test_a_url_has_a_ref_a_folder_and_a_credential(text, expected):
    assert GitUrl.parse(text) == GitUrl(*expected)


@pytest.mark.parametrize(
    "value",
    [
        "docs=--upload-pack=hunter2",
        "docs=ext::sh -c hunter2",
        "docs=fd::7/hunter2",
        "docs=other://host.test/hunter2",
        "docs=ssh://-oProxyCommand=hunter2/a",
        "docs=host.test:-hunter2",
        "docs=ssh://u:hunter2@host.test/a",
        "docs=u:hunter2@host.test:a",
        "docs=https://host.test/a?token=hunter2",
        "docs=https://u:hunter2/x@host.test/a",
        "docs=https://hunter2:1#x@host.test/a",
        "docs=https://u:hunter2%0Ahost=x@host.test/a",
        "docs=/a#--hunter2",
        "docs=/a#+hunter2",
        "docs=/a#hunter2*",
        "docs=/a#main:../hunter2",
        "docs=/a#main:.git/hunter2",
        "https://u:hunter2@host.test/a",
        "https://u:hunter2=@host.test/a",
    ],
)
def test_a_dangerous_value_is_refused_without_being_quoted(value):
    with pytest.raises(sources.BadSettings, match="MDDB_GIT is not valid") as refusal:
        load(MDDB_GIT=value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("branch", ["--force", "+main", "a:b", "a b", "a..b"])
def test_a_push_branch_must_be_a_branch(branch):
    with pytest.raises(sources.BadSettings, match="name of a branch"):
        load(MDDB_GIT_PUSH_BRANCH=branch)


def test_several_repositories_come_from_a_variable_or_a_file(tmp_path):
    (file := tmp_path / "mddb.yaml").write_text("git:\n  repositories:\n    a: /a#v1\n    b: ''")
    for settings in (load(MDDB_GIT="a=/a#v1,b="), load(MDDB_CONFIG=str(file))):
        assert (settings.git["a"].get_secret_value(), settings.git["b"]) == ("/a#v1", None)
