import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
CHECK_THE_FIGURES = """
import drawn
from matplotlib import pyplot
assert len(pyplot.get_fignums()) == {count}
for number in pyplot.get_fignums():
    assert drawn.off_the_canvas(pyplot.figure(number)) == []
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def assert_shows(page, printed):
    printed = re.sub(r" +\n", "\n", printed)
    for shown in blocks(page, "text"):
        assert shown in printed


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run_cleanly_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    code = "\n".join(blocks(page, "python"))
    if "import torch" in code:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {})
    assert_shows(page, capsys.readouterr().out)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_runs_in_a_new_process_and_gives_its_output_and_figures(page, tmp_path):
    images = re.findall(r"!\[.*\]\((.*)\)", page.read_text(encoding="utf-8"))
    assert all((page.parent / image).exists() for image in images)
    code = "\n".join(blocks(page, "python")) + CHECK_THE_FIGURES.format(count=len(images))
    search_path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": search_path}, "capture_output": True}
    run = subprocess.run([sys.executable, "-X", "utf8", "-W", "error", "-c", code], encoding="utf-8", **settings)
    assert run.returncode == 0, run.stderr
    assert_shows(page, run.stdout)
