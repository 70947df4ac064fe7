import subprocess

from tests.support.wire import PROJECT_ROOT

CONSOLE = PROJECT_ROOT / "mddbd" / "console"


def test_the_console_passes_type_checking(node_modules):
    subprocess.run([node_modules / ".bin/tsc", "--project", CONSOLE], check=True)


def test_the_console_is_formatted(node_modules):
    command = [node_modules / ".bin/prettier", "--print-width=100", "--check", CONSOLE / "static"]
    subprocess.run(command, check=True)
