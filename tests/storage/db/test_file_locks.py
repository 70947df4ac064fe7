import subprocess
import sys

from storage.db.file_locks import announced, is_present

ASK = """
import sys, pathlib
from storage.ongoing.presence import is_present
print(*(is_present(pathlib.Path(sys.argv[1]), int(n)) for n in sys.argv[2:]))
"""


def test_runners_in_one_process_come_and_go_apart(tmp_path):
    path = tmp_path / "test.db"
    with announced(path) as staying:
        with announced(path) as leaving:
            assert is_present(path, leaving)
        assert (is_present(path, staying), is_present(path, leaving)) == (True, False)
        asking = [sys.executable, "-c", ASK, path, str(staying), str(leaving)]
        assert subprocess.check_output(asking, text=True).split() == ["True", "False"]
    assert not is_present(path, staying)
