"""`clinrel demo`: the bundled models on sample text or the user's own, with a page, a graph and a timeline."""

import argparse
import re
from pathlib import Path

from clinrel.modeling.documents import Document
from clinrel.modeling.words import UNSPACED
from clinrel.outputs.results_page import write_results_page
from clinrel.outputs.terminal import format_document

# Invented, and in no training corpus.
ENGLISH_SAMPLES = (
    "Baricitinib and Dexamethasone in Severe COVID-19 Pneumonia\nAdults with acute respiratory distress syndrome "
    "(ARDS) who need mechanical ventilation will be enrolled. We will measure ferritin and viral load in patients "
    "with COVID-19.",
    "This study asks whether inhaled budesonide shortens cough and fever in outpatients with mild COVID-19.",
    "Osimertinib for metastatic lung cancer. Osimertinib may cause diarrhea.",
)
CHINESE_SAMPLES = (
    "头身强痛，无发热。",
    "初诊：胃脘胀痛两周，纳呆，不寐，无恶心、呕吐。舌淡红，苔薄白，脉弦细。其母有头痛史。\n"
    "二诊：胃脘胀痛减轻，失眠消失，仍不思饮食。如出现黑便，立即就诊。",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="*", metavar="TEXT", help="your own English or Chinese text, in quotes")
    parser.add_argument(
        "--output", type=Path, default=Path("clinrel-demo"), help="the directory for the pages (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> None:
    texts = args.text or [*ENGLISH_SAMPLES, *CHINESE_SAMPLES]
    chinese_texts = [text for text in texts if re.search(f"[{UNSPACED}]", text)]
    if english_texts := [text for text in texts if text not in chinese_texts]:
        documents = _show_predictions("trials-small", english_texts, args.output / "trials.html")

        from clinrel.graph.building import build_graph
        from clinrel.graph.explorer import write_explorer

        write_explorer(build_graph(documents), args.output / "graph.html")
        print(f"As a graph: {args.output / 'graph.html'}\n", flush=True)
    if chinese_texts:
        documents = _show_predictions("tcm", chinese_texts, args.output / "tcm.html")

        from clinrel.timelines.building import build_timelines
        from clinrel.timelines.writers import write_timelines

        write_timelines(build_timelines(documents), args.output / "timeline.html")
        print(f"As a timeline: {args.output / 'timeline.html'}\n")
    if not args.text:
        print('Now try your own text: clinrel demo "Aspirin for stroke" "咳嗽，无胸痛"')


def _show_predictions(model_name: str, texts: list[str], page: Path) -> list[Document]:
    from clinrel.inference.loading import load_model

    documents = load_model(model_name).extract([{"id": str(n), "text": text} for n, text in enumerate(texts, 1)])
    write_results_page(documents, page)
    print(*map(format_document, documents), f"As a page: {page}", sep="\n\n", flush=True)
    return documents
