"""Run the guides, and write what they print and draw into the pages: `python docs/guides/refresh.py [page ...]`.

A `text` block holds what the `python` block before it prints, and an image after it is the figure that it drew.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

from matplotlib import pyplot

STEP = re.compile(r"(```python\n(.*?)```\n)(\n```text\n.*?```\n)?((?:\n!\[[^\n]*\]\([^\n]*\)\n)*)", re.DOTALL)


def refreshed(page: Path) -> str:
    names: dict[str, object] = {}

    def run(step: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(step[2], names)
        for number, file in zip(pyplot.get_fignums(), re.findall(r"\]\((.*)\)\n", step[4]), strict=True):
            pyplot.figure(number).savefig(page.parent / file, dpi=90)
        pyplot.close("all")
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return step[1] + (f"\n```text\n{output}```\n" if output else "") + step[4]

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return STEP.sub(run, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    for path in [Path(name).resolve() for name in sys.argv[1:]] or Path(__file__).resolve().parent.glob("*.md"):
        path.write_text(refreshed(path), encoding="utf-8")
