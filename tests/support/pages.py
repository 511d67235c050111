"""Reads the examples out of the documentation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page, language, folder):
    """The page's blocks in one language. Those marked as files are written to `folder` instead."""
    found = []
    for file, its_language, text in _BLOCK.findall((ROOT / page).read_text()):
        if file:
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(text)
        elif its_language == language:
            found.append(text)
    return found
