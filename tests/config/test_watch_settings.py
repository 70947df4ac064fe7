from pathlib import Path

import pytest

from config.sources import BadSettings, load


@pytest.mark.parametrize(
    ("variable", "folders"),
    [
        ("a=/x", {"a": "/x"}),
        ("a=/x, b=/y=z", {"a": "/x", "b": "/y=z"}),
        ("a=/Smith, J/notes,b=", {"a": "/Smith, J/notes", "b": None}),
        (r"a=/x\,b=y", {"a": "/x,b=y"}),
        ("a=~/x,b=x", {"a": Path.home() / "x", "b": Path.cwd() / "x"}),
    ],
)
def test_the_variable_lists_folders(variable, folders):
    expected = {name: folder and Path(folder) for name, folder in folders.items()}
    assert load({}, {"MDDB_WATCH": variable}, None).settings.watch == expected


def test_a_flag_is_not_split_at_commas_and_a_file_gives_a_mapping(tmp_path):
    (file := tmp_path / "mddb.yaml").write_text("watch: {folders: {a.b: /x, c: ''}, lang: de}")
    settings, warnings = load({}, {}, file)
    assert (settings.watch, settings.watch_lang) == ({"a.b": Path("/x"), "c": None}, "de")
    assert warnings == []
    assert load({"watch": ["a=/x,b=y"]}, {}, file).settings.watch == {"a": Path("/x,b=y")}


@pytest.mark.parametrize(
    ("flags", "says"),
    [(["/x"], "NAME=FOLDER"), (["=/x"], "NAME=FOLDER"), (["a=/x", "a=/y"], "one folder")],
)
def test_a_bad_binding_is_explained(flags, says):
    with pytest.raises(BadSettings, match=says):
        load({"watch": flags}, {}, None)
