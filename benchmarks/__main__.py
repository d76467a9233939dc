"""Runs every benchmark of docs/benchmarks.md in sequence. It takes over an hour, and needs an idle host.

python -m benchmarks [NAME]...        only the benchmarks whose names start with a NAME
"""

import os
import subprocess
import sys

EXTRA_SOURCE_OPTIONS = "--add ar --add bpr --add vstan"
COMMANDS = [
    "latency",
    "startup",
    "rules",
    "http_load",
    f"search_proxy {os.environ.get('RESHELF_TEST_SEARCH_URL', '')}",
    "importing",
    "store",
    "sources",
    "accuracy",
    "accuracy ga4 --pipeline thesis",
    f"ablation ga4 list {EXTRA_SOURCE_OPTIONS}",
    f"ablation ga4 purchase --windows 2 {EXTRA_SOURCE_OPTIONS}",
    f"ablation diginetica view --windows 1 {EXTRA_SOURCE_OPTIONS} --add sr --add stan",
    "robustness",
    "grid",
    "findings",
    "search_guard",
    "search_table",
    "sources_table yoochoose",
    "sources_table diginetica --sample 10000",
    "cluster",
    "scale",
]


def main():
    failed_commands = []
    for command in COMMANDS:
        if command.startswith(tuple(sys.argv[1:] or [""])):
            print(f"\n## python -m benchmarks.{command}\n", flush=True)
            if subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split()]).returncode:
                failed_commands.append(command)
    sys.exit(f"Failed: {', '.join(failed_commands)}" if failed_commands else 0)


if __name__ == "__main__":
    main()
