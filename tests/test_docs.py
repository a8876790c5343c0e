import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {
    name: "\n".join(blocks)
    for name, text in PAGES.items()
    if (blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run_cleanly_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    if "import torch" in EXAMPLES[page]:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], page, "exec"), {})
    printed = capsys.readouterr().out
    for shown in re.findall(r"```text\n(.*?)```", PAGES[page], re.DOTALL):
        assert shown in printed
