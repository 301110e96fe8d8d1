"""Join the standoff labels in datasets_scripts/labels with their text, and write the bundled models' training data.

python scripts/join_labels.py trials REGISTRY_EXPORT... --output data/trials
python scripts/join_labels.py tcm BOOK_DIRECTORY... --output data/tcm
"""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from opencc import OpenCC

from clinrel import read_documents
from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank, find_near_duplicates
from clinrel.datasets_scripts.corpora.standoff import join_labels
from clinrel.datasets_scripts.corpora.starter import load_starter
from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.modeling.documents import Document, make_entity
from clinrel.utils.atomic import open_atomic

LABELS_DIRECTORY = Path(__file__).parents[1] / "datasets_scripts" / "labels"
TRADITIONAL_MODULUS = 5  # one Chinese training document in five is added again in Traditional characters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", choices=("trials", "tcm"))
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="the texts, in any format that clinrel reads")
    parser.add_argument("--output", type=Path, required=True, help="a directory")
    args = parser.parse_args()
    # A book is identified by its title: the file name without directories or a catalogue number.
    texts = {
        re.sub(r"^(.*/)?(\d+-)?", "", document["id"]): document["text"]
        for path in args.inputs
        for document in read_documents([path], ReadOptions(labels=False))
    }
    splits = {}
    for directory in sorted((LABELS_DIRECTORY / args.corpus).iterdir()):
        splits[directory.name], unmatched_ids = join_labels(sorted(directory.glob("*.jsonl")), texts)
        if unmatched_ids:
            print(
                f"{directory.name}: omitted {len(unmatched_ids)} records with missing or changed text:", *unmatched_ids
            )
    if args.corpus == "tcm":
        documents = [*splits["train"], *load_starter("tcm", "train")]
        splits["traditional"] = list(convert_to_traditional(documents))
    else:
        splits["unlabelled"] = select_unlabelled(texts, splits["train"], splits["dev"])
    for name, documents in splits.items():
        with open_atomic(args.output / f"{name}.jsonl") as file:
            file.writelines(f"{serialize_document(document)}\n" for document in documents)
        print(f"{name}: {len(documents)} documents")


def select_unlabelled(texts: dict[str, str], train: list[Document], dev: list[Document]) -> list[Document]:
    """Return the texts for a teacher model: those without labels that resemble no dev document."""
    documents: list[Document] = [{"id": record_id, "text": text} for record_id, text in texts.items()]
    excluded_ids = {document["id"] for document in (*train, *dev)}
    excluded_ids.update(record_id for _, record_id in find_near_duplicates(dev, documents))
    return [document for document in documents if document["id"] not in excluded_ids]


def convert_to_traditional(documents: Iterable[Document]) -> Iterator[Document]:
    converters = [OpenCC("s2t"), OpenCC("s2tw")]
    for document in documents:
        variant, remainder = divmod(compute_seeded_rank(document["id"], 1), TRADITIONAL_MODULUS)
        text = converters[variant % len(converters)].convert(document["text"])
        if remainder == 0 and len(text) == len(document["text"]):  # the offsets must stay valid
            entities = []
            for entity in document["entities"]:
                entities.append(make_entity(entity["id"], entity["type"], entity["offsets"], text))
                entities[-1]["attributes"] = entity["attributes"]
            yield {**document, "id": f"{document['id']}-traditional", "text": text, "entities": entities}


if __name__ == "__main__":
    main()
