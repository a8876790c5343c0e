"""Each guide of the manual, as a script in a new process."""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import Contender, Job
from workloads import Workload

RENDER = """
import io
from matplotlib import pyplot
for number in pyplot.get_fignums():
    pyplot.figure(number).savefig(io.BytesIO(), format="png")
"""


def as_script(_, page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))

    def call():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", code + RENDER], cwd=folder, check=True, capture_output=True)
        return []

    return call


PAGES = sorted(Path(__file__).parents[1].glob("docs/guides/*.md"))
JOBS = [
    Job(
        f"new process, the {page.stem} guide",
        Workload(1, 1),
        {"script": Contender(partial(as_script, page=page), "optax")},
        {},
    )
    for page in PAGES
]
