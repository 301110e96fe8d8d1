"""Accuracy, speed and registry agreement of entity linking.

    python benchmarks/linking.py accuracy PUBTATOR_DIRECTORY VOCABULARY_DIRECTORY [--split test]
    python benchmarks/linking.py speed SUMMARIES.jsonl MESH [--model trials-small] [--documents 2000]
    python benchmarks/linking.py agreement PREDICTIONS.jsonl SUMMARIES.jsonl MESH

For agreement, each line of SUMMARIES.jsonl has the registry's `mesh_conditions` and `mesh_interventions`.
"""

import argparse
import json
from collections import Counter
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import measure_command

from clinrel import EntityLinker, read_documents, score_links
from clinrel.modeling.documents import Document

TASKS = [
    ("NCBI disease", "ncbi_disease", False, "medic"),
    ("BC5CDR disease", "bc5cdr", False, "medic"),
    ("BC5CDR chemical", "bc5cdr", True, "mesh"),
]
REGISTRY_FIELDS = {"Disease": "mesh_conditions", "Drug": "mesh_interventions"}


def read_mentions(path: Path, is_chemical: bool) -> list[Document]:
    return [
        {**document, "entities": [item for item in document["entities"] if (item["type"] == "Chemical") == is_chemical]}
        for document in read_documents([path])
    ]


def measure_accuracy(args: argparse.Namespace) -> None:
    print("| Set | Examples | Top-1 accuracy | Precision | Recall | Mentions |\n|" + " --- |" * 6)
    for name, corpus, is_chemical, vocabulary in TASKS:
        train, gold = (read_mentions(args.pubtator / corpus / f"{s}.txt", is_chemical) for s in ("train", args.split))
        for examples in (train, []):
            scores = score_links(gold, EntityLinker(args.vocabularies / f"{vocabulary}.tsv.gz", examples))["overall"]
            rates = f"{scores['accuracy']:.1f} | {scores['precision']:.1f} | {scores['recall']:.1f}"
            print(f"| {name} | {'train' if examples else 'none'} | {rates} | {scores['mentions']:,} |")


def measure_speed(args: argparse.Namespace) -> None:
    with TemporaryDirectory() as directory, args.summaries.open(encoding="utf-8") as file:
        texts, predictions, linked = (Path(directory, f"{name}.jsonl") for name in ("texts", "predictions", "linked"))
        texts.write_text("".join(islice(file, args.documents)), "utf-8")
        extraction = measure_command("extract", args.model, texts, "--output", predictions)
        link_arguments = ["link", predictions, "--vocabulary", args.mesh, "--output", linked, "--overwrite"]
        first, cached = measure_command(*link_arguments), measure_command(*link_arguments)
    print(f"extract: {extraction}\nlink, first run (builds the index unless it is cached): {first}\nlink: {cached}")
    print(f"link / extract: {cached.seconds / extraction.seconds:.2f}")


def measure_agreement(args: argparse.Namespace) -> None:
    with args.summaries.open(encoding="utf-8") as file:
        registry = {record["id"]: record for record in map(json.loads, file)}
    documents = (document for document in read_documents([args.predictions]) if document["id"] in registry)
    counts = {entity_type: Counter[str]() for entity_type in REGISTRY_FIELDS}
    for document in EntityLinker(args.mesh).link_documents(documents):
        for entity_type, field in REGISTRY_FIELDS.items():
            if terms := {term.casefold() for term in registry[document["id"]].get(field) or []}:
                entities = (entity for entity in document["entities"] if entity["type"] == entity_type)
                names = {concept["name"].casefold() for entity in entities for concept in entity["concepts"]}
                counts[entity_type].update(trials=1, terms=len(terms), links=len(names), shared=len(names & terms))
                counts[entity_type].update(linked_trials=int(bool(names)), agreeing_trials=int(bool(names & terms)))
    columns = "Trials with terms | With a link | Of those, sharing a term | Links that are terms | Terms linked"
    print(f"| Type | {columns} |")
    print("|" + " --- |" * 6)
    for entity_type, count in counts.items():
        pairs = [("agreeing_trials", "linked_trials"), ("shared", "links"), ("shared", "terms")]
        rates = " | ".join(f"{count[part] / max(count[total], 1):.1%}" for part, total in pairs)
        print(f"| {entity_type} | {count['trials']:,} | {count['linked_trials']:,} | {rates} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    subparsers = parser.add_subparsers(required=True)
    for name, function, paths in [
        ("accuracy", measure_accuracy, ["pubtator", "vocabularies"]),
        ("speed", measure_speed, ["summaries", "mesh"]),
        ("agreement", measure_agreement, ["predictions", "summaries", "mesh"]),
    ]:
        subparser = subparsers.add_parser(name)
        subparser.set_defaults(function=function)
        for path in paths:
            subparser.add_argument(path, type=Path)
    subparsers.choices["accuracy"].add_argument("--split", default="dev")
    subparsers.choices["speed"].add_argument("--model", default="trials-small")
    subparsers.choices["speed"].add_argument("--documents", type=int, default=2000)
    args = parser.parse_args()
    args.function(args)


if __name__ == "__main__":
    main()
