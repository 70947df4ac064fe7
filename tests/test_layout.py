"""Rules for how the test suite's own modules import each other."""

import ast
from pathlib import Path

TESTS = Path(__file__).parent


def find_imports(package):
    """Yields the file and the dotted name of everything in tests/ imported from `package`."""
    for path in TESTS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (prefix + alias.name for alias in node.names):
                    if name.partition(".")[0] == package:
                        yield path.relative_to(TESTS), name


def test_shared_test_code_is_imported_only_from_the_support_package():
    imports = list(find_imports("tests"))

    assert imports
    assert [(path, name) for path, name in imports if not name.startswith("tests.support.")] == []


def test_only_their_own_tests_import_the_benchmarks():
    assert {path.parts[0] for path, _ in find_imports("benchmarks")} == {"benchmarks"}
