import re
import subprocess
import sys

from tests.integration.servers import ROOT

PROGRAM = """\
import polars as pl
from reshelf import Ranking, Shop

shop = Shop("my-shop")
ranking: Ranking = shop.rank(["a", 7, {"item": "b", "price": 2}], user="ada", rules={"pin": ["a"]}, shown=2)
total: int = shop.search("boots", offset=10, filters={"brand": "x"}).total
shop.observe(pl.DataFrame())
shop.import_files(["a.csv", "b.csv"], items=pl.DataFrame(), timezone="UTC")
shop.evaluate("rules", tasks=["lists"], cut="2025-03-01").table()
shop.rank(["a"], usr="ada")  # error
shop.recommend(offset=10)  # error
shop.search("boots", shown="all")  # error
shop.evaluate(metric="auc")  # error
shop.import_files("a.csv", zone="UTC")  # error
from reshelf import Rankings  # error
"""


def test_mypy_rejects_only_wrong_keywords(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    actual = {int(line_number) for line_number in re.findall(r"program\.py:(\d+): error", output)}
    assert actual == {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# error")}
