"""The pages of the documentation, and the commands and Python in their code blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Prefixes of the commands and Python blocks that test_installed.py cannot run. It runs all others.
SKIPPED_PREFIXES = {
    "README.md": ["make "],  # would run these tests recursively
    "docs/classification.md": ["def labels"],  # a fragment of a class
    "docs/command.md": ["def parse"],  # reads Abaqus's results
    "docs/retraining.md": ["0 3 * * 1 "],  # a crontab entry
    # These need a cloud account. The cluster tests submit in the same ways, to two local nodes.
    "docs/clusters.md": ["export ", "pip install boto3", "ray ", "eigentwin submit ", "eigentwin predict "],
}


@dataclass(frozen=True)
class Page:
    name: str
    text: str

    def get_blocks(self, *languages):
        """Return the contents of the fenced code blocks that are marked with one of `languages`."""
        blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```", self.text, re.M | re.S)
        return [content for language, content in blocks if language in languages]

    @property
    def commands(self):
        """The shell commands of the code blocks, without prompts and comments."""
        shell_blocks = self.get_blocks("sh", "bash", "console", "cron")
        shell_blocks += [
            block for block in self.get_blocks("", "text") if re.search(r"\beigentwin [a-z]", block)
        ]
        lines = "".join(shell_blocks).replace("\\\n", "").splitlines()
        return [re.sub(r"^\$ | +# .*", "", line) for line in lines if line.strip()]

    @property
    def inline_commands(self):
        """The commands within sentences and tables. Their upper-case words are placeholders."""
        return re.findall(r"`(eigentwin [a-z][^`]*)`", self.text)

    def filter_runnable(self, snippets):
        skipped_prefixes = tuple(SKIPPED_PREFIXES.get(self.name, ()))
        return [snippet for snippet in snippets if not snippet.startswith(skipped_prefixes)]


def read_pages():
    pages = {}
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        name = path.relative_to(ROOT).as_posix()
        pages[name] = Page(name, path.read_text(encoding="utf-8"))
    return pages


PAGES = read_pages()
