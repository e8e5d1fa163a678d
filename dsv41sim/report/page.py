"""A result as one HTML page that needs no other file and makes no request."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from html import escape

from dsv41sim.report.charts import WIDTH_IN, Chart, figure, image_bytes
from dsv41sim.report.view import Block, as_html

PHONE_WIDTH_IN = 4.4
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CSS = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2127; background: #fff; max-width: 66rem;
  margin: 0 auto; padding: 1.5rem 1rem; overflow-wrap: break-word }
header, footer, dt { color: #56606b; font-size: .875rem }
h1 { font-size: 1.45rem; line-height: 1.3; margin: .3rem 0 }
h2 { font-size: 1.15rem; margin: 2rem 0 .6rem; padding-top: 1rem; border-top: 1px solid #d9dee3 }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(9rem, 1fr)); gap: 10px; margin: 1em 0 }
dl div { background: #eef5fa; border-radius: 6px; padding: .6rem .8rem; display: grid; align-content: end }
dd { margin: 0; font-size: 1.35rem; font-weight: 600 }
img { display: block; width: 100%; max-width: 52rem; margin: 1rem 0 }
table { border-collapse: collapse; margin: .5rem 0 1rem; font-size: .875rem }
td { font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600 }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #d9dee3; vertical-align: top }
td[style$=right] { white-space: nowrap }
td + td[style$=left]:not(:last-child) { min-width: 8.5rem }
pre { background: #f4f5f7; border-radius: 6px; padding: .8rem; font-size: .8rem }
p, li { margin: .5rem 0 }
footer { margin-top: 2rem }
@media (max-width: 600px) { h1 { font-size: 1.2rem }
  th, td { padding: .3rem .3rem; font-size: .8rem; min-width: 0 !important } }
@media print { img, pre, table, dl { break-inside: avoid } td { min-width: 0 !important } }
"""


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence[Block]
    charts: Sequence[Chart] = ()


@dataclass(frozen=True)
class Cover:
    """What a page adds to a result's view, for a reader who did not run the command."""

    title: str = "Result"
    figures: Mapping[str, str] = field(default_factory=dict)  # the few that decide, by label
    assumptions: Sequence[str] = ()
    headline: str = ""  # the view's first line if unset
    sections: Sequence[Section] = ()  # what they show is left out of the details


def page(cover: Cover, blocks: Sequence[Block], charts: Sequence[Chart]) -> str:
    """The answer and the view's first paragraph, then figures, sections, the rest and assumptions."""
    details = [block for block in blocks if block]
    opening = str(details.pop(0)) if isinstance(details[0], str) else ""
    headline, *rest = [*filter(None, [cover.headline, *opening.split("\n")])] or [cover.title]
    # A paragraph for each line: wrapped lines would otherwise run together.
    details = [
        part for block in details for part in (block.split("\n") if isinstance(block, str) else [block])
    ]
    shown = [headline, *(block for section in cover.sections for block in section.blocks)]
    details = [block for block in details if block not in shown]
    rest = [line for line in rest if line not in shown]
    drawn = [chart.title for section in cover.sections for chart in section.charts]
    pictures = "".join(_picture(chart) for chart in charts if chart.title not in drawn)
    figures = "".join(
        f"<div><dt>{escape(label)}</dt><dd>{escape(value)}</dd></div>"
        for label, value in cover.figures.items()
    )
    assumptions = "".join(f"<li>{escape(line)}</li>" for line in cover.assumptions)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(cover.title)}</title><style>{_CSS}</style></head><body>",
        f"<header>{escape(cover.title)}, {date.today()}</header><main><h1>{escape(headline)}</h1>",
        as_html(rest),
        f"<dl>{figures}</dl>" if figures else "",
        *(map(_section, cover.sections) if cover.sections else [pictures]),
        f"<h2>Details</h2>{as_html(details)}" if details else "",
        pictures if cover.sections else "",
        f"<h2>Assumptions</h2><ul>{assumptions}</ul>" if assumptions else "",
        "</main><footer>Made with dsv41sim. Times are predictions, not measurements.</footer></body></html>",
    ]
    return "\n".join(filter(None, parts)) + "\n"


def _section(section: Section) -> str:
    pictures = "".join(map(_picture, section.charts))
    return f"<h2>{escape(section.heading)}</h2>{as_html(section.blocks)}{pictures}"


def _picture(chart: Chart) -> str:
    """Drawn twice, because the wide picture's text would be too small on a phone."""
    narrow, wide = (
        "data:image/svg+xml;base64," + b64encode(image_bytes(figure([chart], width_in), "svg")).decode()
        for width_in in (PHONE_WIDTH_IN, WIDTH_IN)
    )
    return (
        f'<picture><source media="(max-width: 600px)" srcset="{narrow}">'
        f'<img alt="{escape(chart.title)}" src="{wide}"></picture>'
    )
