def test_grep_prints_every_page_and_ls_every_entry(workspace):
    files = {f"notes/{folder}/{n:03}.md": "- [ ] call\n" * 3 for folder in "ab" for n in range(120)}
    workspace.write(files | {"notes/top.md": "one\nTwo \x1b[0m\n"})
    workspace.run("import", "notes", "--collection", "notes")
    keys = [name.removeprefix("notes/") for name in files]

    def lines(*arguments, **variables):
        return workspace.run(*arguments, **variables).stdout.decode().splitlines()

    assert lines("grep", "- [ ] call", MDDB_MAX_PAGE_SIZE="200") == [
        f"{key}:{line}:- [ ] call" for key in keys for line in (1, 2, 3)
    ]
    assert lines("grep", "-iE", "-C1", "^t") == ["top.md-1-one", "top.md:2:Two \\x1b[0m"]
    assert lines("grep", "call", "--counts", "-g", "b/00[01].md") == ["b/000.md:3", "b/001.md:3"]
    assert workspace.run("grep", "absent").returncode == 1
    assert lines("ls") == ["notes"]
    assert lines("ls", "notes") == ["a/  (120)", "b/  (120)", "top.md"]
    assert lines("ls", "notes", "--depth=2", MDDB_MAX_PAGE_SIZE="200") == [
        *("a/  (120)", *keys[:120], "b/  (120)", *keys[120:], "top.md")
    ]
