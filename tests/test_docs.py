import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import matinee as mt
from matinee.config.catalog import ALGORITHMS
from matinee.config.settings import settings_of_all

ROOT = Path(__file__).resolve().parent.parent
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLES = {
    f"{page.name}-{number}": code
    for page, text in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.S))
} | {file.name: file.read_text(encoding="utf-8") for file in sorted((ROOT / "examples").glob("*.py"))}


@pytest.mark.parametrize("name", ["settings.md", "commands.md"])
def test_the_tables_are_up_to_date(name):
    filled, page = (
        runpy.run_path(str(ROOT / "docs" / "make_tables.py"))["filled"],
        PAGES[ROOT / "docs" / name],
    )
    assert filled(page).splitlines() == page.splitlines(), "Run `make docs`."


def test_the_reference_has_every_public_name_and_setting():
    entries = re.findall(r"^::: matinee\.(\w+)$", PAGES[ROOT / "docs" / "api.md"], re.M)
    entries += re.findall(r"^\| `(?:mt\.)?(\w+)`", PAGES[ROOT / "docs" / "settings.md"], re.M)
    assert {*mt.__all__, *settings_of_all(*ALGORITHMS.values())} - {*entries} == {"__version__"}


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/(\w+\.md)\)", PAGES[ROOT / "README.md"]))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", EXAMPLES[name]], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
