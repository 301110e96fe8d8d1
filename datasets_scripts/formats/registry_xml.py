"""Reader for ClinicalTrials.gov's legacy XML."""

from collections import Counter
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from clinrel.datasets_scripts.formats.columns import select_columns
from clinrel.datasets_scripts.formats.decoding import MAX_RECORD_CHARACTERS
from clinrel.datasets_scripts.formats.registry import FIELDS, apply_defaults, build_document, parse_xml_study
from clinrel.datasets_scripts.formats.sources import MAX_NESTING, ReadContext, ReadResults, Source, UnreadableError


class _LimitedTreeBuilder(TreeBuilder):
    depth = 0

    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise UnreadableError("XML with a DOCTYPE is rejected, as its entities can expand without limit; remove it")

    def start(self, tag: str, attrs: dict[str, str]) -> Element:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise UnreadableError(f"nested more than {MAX_NESTING} levels deep")
        return super().start(tag, attrs)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag)


def read_xml(source: Source, context: ReadContext) -> ReadResults:
    parser = XMLParser(target=_LimitedTreeBuilder())
    try:
        with source.open() as stream:  # XML declares its own encoding
            size = 0
            while block := stream.read(1 << 16):
                parser.feed(block if size else block.lstrip())
                if (size := size + len(block)) > MAX_RECORD_CHARACTERS:
                    raise UnreadableError(f"larger than {MAX_RECORD_CHARACTERS:,} bytes; keep one study in each file")
        root = parser.close()
    except ParseError as error:
        message = "not well-formed XML in the encoding that it declares; download it again"
        raise UnreadableError(message, error.position[0]) from None
    except LookupError, ValueError:
        raise UnreadableError("declares an unsupported encoding; save it as UTF-8") from None
    studies = list(root.iter("clinical_study"))
    if not studies:
        raise UnreadableError("the only supported XML is ClinicalTrials.gov's <clinical_study>; convert it to CSV")
    columns = select_columns(list(FIELDS), [], apply_defaults(context.options), Counter(), FIELDS)
    for number, study in enumerate(studies, 1):
        yield build_document(columns, parse_xml_study(study), f"{source.id}:{number}", context.report.counts)
