import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_python_examples_run(project):
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert (project / "lenet.weights").exists()
