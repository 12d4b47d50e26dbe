"""Every page of the manual works as it is written. tests/manual_checks.py says what a page may mark."""

import pytest
from manual_checks import ROOT, check_commands, check_links, read, run_code

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))


@every_page
def test_the_code_runs_and_prints_what_is_shown(path, tmp_path):
    run_code(read(path), tmp_path)


@every_page
def test_the_commands_are_accepted(path):
    check_commands(read(path))


@every_page
def test_the_links_lead_somewhere(path):
    check_links(read(path))


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in read(ROOT / "README.md").links}
    assert not set(PAGES[1:]) - listed
