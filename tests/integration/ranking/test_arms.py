import subprocess
import sys

from reshelf.ranking.arms import hash_to_arm


def test_hash_to_arm_is_deterministic_across_processes():
    script = "from reshelf.ranking.arms import hash_to_arm\n"
    script += "print(*(hash_to_arm({'a': 1, 'b': 1}, str(n)) for n in range(40)))"
    actual = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert actual.split() == [hash_to_arm({"a": 1, "b": 1}, str(n)) for n in range(40)]
