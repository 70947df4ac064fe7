import subprocess
import sys

from storage.db.file_locks import hold_liveness_lock, is_runner_alive

PROBE = """
import sys, pathlib
from storage.db.file_locks import is_runner_alive
print(*(is_runner_alive(pathlib.Path(sys.argv[1]), int(n)) for n in sys.argv[2:]))
"""


def test_runners_in_one_process_have_independent_liveness_locks(tmp_path):
    path = tmp_path / "test.db"
    with hold_liveness_lock(path) as staying:
        with hold_liveness_lock(path) as leaving:
            assert is_runner_alive(path, leaving)
        assert (is_runner_alive(path, staying), is_runner_alive(path, leaving)) == (True, False)
        command = [sys.executable, "-c", PROBE, path, str(staying), str(leaving)]
        assert subprocess.check_output(command, text=True).split() == ["True", "False"]
    assert not is_runner_alive(path, staying)
