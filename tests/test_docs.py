import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run_without_an_error_or_a_warning(page):
    if "import torch" in EXAMPLES[page]:
        pytest.importorskip("torch")
    exec(compile(EXAMPLES[page], page, "exec"), {})
