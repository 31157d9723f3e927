"""XML to elements. No DTD is fetched and no entity is expanded."""

import re
from xml.parsers import expat

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from gresgen.captures.capture import CaptureLocation, Element

MAX_DEPTH = 100
ROOTS = ("nvidia_smi_log", "topology")
_START = re.compile(rf"\s*<(?:\?xml|!DOCTYPE|!--|{'|'.join(ROOTS)})", re.IGNORECASE)
_END = re.compile(rf"</(?:{'|'.join(ROOTS)})>", re.IGNORECASE)


def parse(lines: list[str], source: str) -> Element | None:
    """Read the root element, or None if there is no XML. Text around it, such as a shell prompt, is skipped."""
    skipped = next((index for index, line in enumerate(lines) if _START.match(line)), None)
    if skipped is None:
        return None
    document = "\n".join(lines[skipped:]).strip()
    end = _END.search(document)
    if end and not any(map(_START.match, document[end.end() :].split("\n"))):
        document = document[: end.end()]
    builder = _Builder(source, skipped)
    try:
        builder.parser.feed(document)
    except DefusedXmlException as error:
        raise builder.place().error("declares an XML entity, which no capture does; it is not expanded") from error
    except ParseError as error:
        cause = expat.ErrorString(error.code)
        raise CaptureLocation(source, skipped + error.position[0]).error(f"not well-formed XML: {cause}") from error
    try:
        builder.parser.close()
    except ParseError as error:
        inside = f" inside <{builder.open[-1].tag}>" if builder.open else ""
        raise builder.place().error(f"truncated: the XML ends{inside}; take the capture again") from error
    return builder.root


class _Builder:
    """Builds the tree as the parser calls start, data and end."""

    def __init__(self, source: str, skipped: int) -> None:
        self.source, self.skipped = source, skipped
        self.open: list[Element] = []
        self.pieces: list[str] = []
        self.parser = DefusedXMLParser(target=self)
        self.expat: expat.XMLParserType = self.parser.parser

    def place(self) -> CaptureLocation:
        return CaptureLocation(self.source, self.skipped + self.expat.CurrentLineNumber)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag.lower(), self.place(), attributes)
        if len(self.open) == MAX_DEPTH:
            raise element.place.error(f"nested deeper than the limit of {MAX_DEPTH} elements")
        if self.open:
            self.open[-1].children.append(element)
        elif element.tag in ROOTS:
            self.root = element
        else:
            raise element.place.error(f"XML of neither nvidia-smi nor lstopo: its root is <{tag[:60]}>")
        self.open.append(element)
        self.pieces.clear()

    def data(self, text: str) -> None:
        self.pieces.append(text)

    def end(self, tag: str) -> None:
        self.open.pop().text = "".join(self.pieces).strip()
        self.pieces.clear()
