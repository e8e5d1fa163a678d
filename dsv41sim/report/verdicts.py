"""Checked claims for CI systems: JUnit XML, Markdown and GitHub's annotations."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from dsv41sim.evidence.claims.verdict import Verdict
from dsv41sim.report.view import Table

_NOT_XML = re.compile("[^\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$@#!]")


def junit(verdicts: Sequence[Verdict], name: str) -> str:
    """Known discrepancies and underivable figures are skipped tests, with their reasons."""
    found = Counter(verdict.status for verdict in verdicts)
    totals = {
        "tests": len(verdicts),
        "failures": found["fail"],
        "skipped": found["known"] + found["underivable"],
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in totals.items()}, name=name)
    for verdict in verdicts:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=verdict.id)
        case.attrib |= {"file": verdict.file, "line": str(verdict.line)}
        if verdict.status != "pass":
            tag = "failure" if verdict.status == "fail" else "skipped"
            detail = ElementTree.SubElement(case, tag, message=verdict.outcome)
            detail.text = "\n".join(filter(None, (verdict.says, verdict.expression, verdict.source)))
    ElementTree.indent(root)
    text = _NOT_XML.sub("?", ElementTree.tostring(root, encoding="unicode", xml_declaration=True))
    return text.encode("ascii", "xmlcharrefreplace").decode()  # the same in any terminal's encoding


def markdown(summary: str, table: Table) -> str:
    lines = [table.columns, ["---"] * len(table.columns), *table.cells()]
    rows = ("| " + " | ".join(_as_text(cell) for cell in line) + " |" for line in lines)
    return "\n".join([_as_text(summary), "", *rows])


def annotation(file: str, line: int, message: str) -> str:
    """A workflow command that shows an error at a line, escaped as GitHub's toolkit escapes it."""
    name = _escaped(file.replace(os.sep, "/"), "%\r\n:,")
    return f"::error file={name},line={line},title=dsv41sim check::" + _escaped(message, "%\r\n")


def _escaped(text: str, special: str) -> str:
    return text.translate({ord(each): f"%{ord(each):02X}" for each in special})


def _as_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _NOT_XML.sub("?", " ".join(text.split())))
