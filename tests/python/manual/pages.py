"""The pages of the manual, and their fenced blocks. docs/developing.md has the conventions."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

LANGUAGES = {"python", "cpp", "c", "sh"}
MARKS = {"file", "needs", "excerpt of", "tested by", "not run"}

# A block, with the comment on the line before it. One inside an HTML comment is found too.
FENCED = re.compile(
    r"(?:^ *<!-- (?P<mark>[a-z ]+): (?P<argument>.+) -->\n)?"
    r"^(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>.*)\n(?P<code>(?s:.*?))^ *(?P=fence)$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    page: Path
    #: That of the first line of code.
    line: int
    language: str
    code: str
    mark: str | None
    argument: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            page,
            text.count("\n", 0, found.start("code")) + 1,
            found["language"].strip(),
            re.sub(f"(?m)^{found['indent']}", "", found["code"]),
            found["mark"],
            found["argument"],
        )
        for found in FENCED.finditer(text)
    ]


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    return re.findall(r"\]\(([^)\s]+)\)", prose)


def anchors_of(page):
    """As GitHub makes them."""
    anchors = set()
    for heading in re.findall(r"(?m)^#+ (.+)$", prose_of(page)):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        first = anchor = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{first}-{repeats}"
        anchors.add(anchor)
    return anchors
