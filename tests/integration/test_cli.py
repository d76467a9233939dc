import os
import subprocess
import sys


def test_main_replaces_unencodable_characters_when_stdout_is_ascii(imported_directory):
    options = ["--pipeline", "recent", "--task", "lists"]
    command = [sys.executable, "-m", "reshelf", "evaluate", imported_directory, *options]
    result = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert b"?as shown?" in result.stdout
