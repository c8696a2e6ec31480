"""The demo succeeds, and the README's example matches its output."""

import re
from pathlib import Path

import demo


def normalize_ids(text):
    return re.sub(r"\b[0-9a-f]{8,}\b", "ID", text)


def test_readme_example_matches_demo_output(capsys):
    demo.main()

    output_lines = iter(normalize_ids(capsys.readouterr().out).splitlines())
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"```console\n(.*?)```", readme, re.DOTALL)[1]
    for line in normalize_ids(example).splitlines():
        assert line == "..." or line in output_lines, f"missing or out of order: {line}"
