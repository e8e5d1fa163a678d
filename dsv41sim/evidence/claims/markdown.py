"""Claims in Markdown and notebooks: check comments, each with its figure or its launch command.

A page is rendered to HTML, so that it is read as its readers see it. Rendering loses positions, so
each comment in the file is first tagged with its offset.
"""

import json
import re
import shlex
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

from markdown_it import MarkdownIt

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.claim import MAX_CLAIMS, Claim, Launch, Located, Location
from dsv41sim.evidence.claims.prose import last_figure, unit_in_heading
from dsv41sim.files import read_text
from dsv41sim.spec.record import plain_key
from dsv41sim.spec.scenario import DEFAULT_MODEL

MAX_MARKDOWN_CHARACTERS = 10**6
OPTIONS = ("tolerance", "known", "model")

_OPENER = re.compile(r"!(?:--|[\u2013\u2014])")  # word processors turn the hyphens into a dash
_TAG = re.compile("\ue000(\\d+)\ue001")
# Without a colon, "check the spelling" is an ordinary comment, and "check bank_bytes" is a claim.
_CHECK = re.compile(_TAG.pattern + r"[->\s]*(?i:check)(?:\s*:|\s+(?=starts\b|[a-z]+[_(]))")
_UNESCAPED_CHECK = re.compile(rf"(?<!\\)<{_OPENER.pattern}{_CHECK.pattern}")
_OPTION = re.compile(rf"[\s,;](?=(?:{'|'.join(OPTIONS)})=)")
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
_BLOCKS = {*"p li td th tr div pre hr dt dd blockquote summary h1 h2 h3 h4 h5 h6".split()}  # noqa: SIM905
_STRUCK = ("s", "del")


@dataclass
class _Comment:
    offset: int
    cell: int | None
    body: str
    before: str  # the text of its paragraph or table cell, since the last check comment
    headings: list[str]  # of its column and its row, in a table
    next_block: str | None = None


@dataclass
class _Table:
    rows: list[list[str]] = field(default_factory=list)
    in_cell: bool = False

    def headings(self) -> list[str]:
        if not self.in_cell:
            return []
        column = len(self.rows[-1]) - 1
        return [*self.rows[0][column : column + 1], self.rows[-1][0]]


class _Page(HTMLParser):
    """Collects the check comments of rendered Markdown, and the offsets of those shown as code."""

    def __init__(self) -> None:
        super().__init__()
        self.comments: list[_Comment] = []
        self.examples: set[int] = set()
        self.cell: int | None = None
        self._text: list[str] = []
        self._table = _Table()
        self._open: set[str] = set()

    def read(self, markdown: str, cell: int | None) -> None:
        self.cell, self._text, self._open = cell, [], set()
        # A comment that starts a line ends its paragraph. Only after a blank line was that meant.
        parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        tokens = parser.parse(markdown)
        lines = markdown.split("\n")
        for token in tokens:
            if token.type == "html_block" and token.map and not lines[token.map[0] - 1].strip("> \t"):
                token.content = f"<hr>{token.content}"
        self.feed(parser.renderer.render(tokens, parser.options, {}))
        self.close()
        self.reset()

    def add_code_block(self, code: str) -> None:
        for comment in reversed(self.comments):
            if comment.next_block is not None:
                break
            comment.next_block = _TAG.sub("", code)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._open.add(tag)
        if tag in _BLOCKS:
            self._text = []
        elif tag in ("br", "sup"):
            self._text.append("^" if tag == "sup" else "\n")
        if tag == "table":
            self._table = _Table()
        elif tag == "tr":
            self._table.rows.append([])
            self._table.in_cell = False
        elif tag in ("td", "th") and self._table.rows:
            self._table.rows[-1].append("")
            self._table.in_cell = True

    def handle_endtag(self, tag: str) -> None:
        self._open.discard(tag)
        if tag == "pre":
            self.add_code_block("".join(self._text))
        if tag in ("pre", "table"):
            self._text, self._table.in_cell = [], False

    def handle_data(self, data: str) -> None:
        if self._open & {"code", "pre"}:
            self.examples.update(map(int, _TAG.findall(data)))
        if self._open.isdisjoint(_STRUCK):
            self._text.append(data)
            if self._table.in_cell and not self._table.rows[-1][-1].strip():
                self._table.rows[-1][-1] = data

    def handle_comment(self, data: str) -> None:
        if match := _CHECK.match(data):
            body = " ".join(data[match.end() :].rstrip("-").translate(_STRAIGHT_QUOTES).split())
            before = _TAG.sub("", "".join(self._text))
            self.comments.append(_Comment(int(match[1]), self.cell, body, before, self._table.headings()))
            self._text = []


def read_page(path: Path) -> list[Located]:
    """The claims of a Markdown file, or of a notebook's Markdown cells."""
    is_notebook = path.suffix.lower() == ".ipynb"
    text = read_text(path) if is_notebook else read_text(path, MAX_MARKDOWN_CHARACTERS)
    tagged = _OPENER.sub(lambda match: f"{match[0]}\ue000{match.start()}\ue001", text.replace("\ue000", " "))
    cells = list(_notebook_cells(tagged, path)) if is_notebook else [(None, "markdown", tagged)]
    sources = [(number, source) for number, kind, source in cells if kind == "markdown"]
    written = {int(m[1]): number for number, source in sources for m in _UNESCAPED_CHECK.finditer(source)}
    if len(written) > MAX_CLAIMS:
        raise InputError(f"{path} has over {MAX_CLAIMS:,} check comments. Split it.")
    if is_notebook and sum(len(source) for _, source in sources) > MAX_MARKDOWN_CHARACTERS:
        raise InputError(f"{path} has over {MAX_MARKDOWN_CHARACTERS:,} characters of Markdown. Split it.")
    if not written:
        return []

    line_ends = [match.start() for match in re.finditer("\n", text)]

    def location(offset: int, cell: int | None) -> Location:
        return Location(str(path), bisect(line_ends, offset) + 1, cell)

    page = _Page()
    for number, kind, source in cells:
        if kind == "markdown":
            page.read(source, number)
        elif kind == "code":
            page.add_code_block(source)
    if lost := written.keys() - page.examples - {comment.offset for comment in page.comments}:
        raise location(min(lost), written[min(lost)]).error(
            "Markdown does not read this as a comment. Write <!-- check: ... --> with plain hyphens, "
            "outside other comments, and in a table inside the figure's cell."
        )
    claims = []
    for comment in page.comments:
        where = location(comment.offset, comment.cell)
        try:
            claims.append(Located(where, _claim(comment, where), _table_unit(comment)))
        except InputError as error:
            raise where.error(str(error)) from None
    return claims


def _notebook_cells(text: str, path: Path) -> Iterator[tuple[int | None, str, str]]:
    """Each cell's number, kind and source."""
    try:
        for number, cell in enumerate(json.loads(text)["cells"], 1):
            yield number, cell["cell_type"], re.sub(r"\r\n?", "\n", "".join(cell["source"]))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not a notebook: line {error.lineno} is not valid JSON. Check it."
        ) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path} is not a notebook of format 4. Save it again from Jupyter.") from None


def _claim(comment: _Comment, where: Location) -> Claim | Launch:
    first, _, rest = comment.body.partition(" ")
    if first.lower() == "starts":
        if comment.next_block is None:
            raise InputError("No code block follows this comment. Put it just above the launch command.")
        return Launch(comment.next_block, _fields(rest))
    body = comment.body
    outside_calls = (
        match.start()
        for match in _OPTION.finditer(body)
        if body.count("(", 0, match.start()) == body.count(")", 0, match.start())
    )
    end = next(outside_calls, len(body))
    expression, options = body[:end].strip(" ,;`"), _fields(body[end + 1 :])
    if not expression:
        raise InputError("The comment has no expression. Write <!-- check: kv_bytes_per_position -->.")
    if others := options.keys() - OPTIONS:
        raise InputError(f"{min(others)} cannot follow an expression. Use {', '.join(OPTIONS)}.")
    fields = {"model": DEFAULT_MODEL, **options, "expression": expression, "kind": "derived"}
    says = " ".join(comment.before.split())[-120:]
    about = {"id": str(where)[-100:], "source": str(where), "says": says}
    return Claim.parse(fields | about | {"stated": last_figure(comment.before)})


def _table_unit(comment: _Comment) -> str:
    """A heading's unit, for a cell that ends in a bare number."""
    if not comment.before.rstrip()[-1:].isdigit():
        return ""
    return next(filter(None, map(unit_in_heading, comment.headings)), "")


def _fields(text: str) -> dict[str, str]:
    """From `gpu=h200 known="a typo"`, the values by name."""
    try:
        pairs = [word.rstrip(",;").split("=", 1) for word in shlex.split(text)]
        fields = {plain_key(name.lstrip("-")): value for name, value in pairs}
    except ValueError:
        raise InputError(
            'Cannot read the fields of this comment. Write them like gpu=h200 or tolerance="1 GB".'
        ) from None
    if len(fields) < len(pairs):
        raise InputError("This comment gives a field twice. Give it once.")
    return fields
