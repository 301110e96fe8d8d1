"""Runs the examples of every page of the manual on tiny models, and checks its links and its coverage."""

import argparse
import gzip
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import datasets.config
import pytest
from loopback_hub import HubRepo
from loopback_hub import hub as hub
from tiny_models import CORPORA, TINY_OPTIONS

import clinrel
from clinrel.commands.cli import COMMANDS, main
from clinrel.linking.vocabularies import PUBLISHER_URLS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
ENTRY_POINTS = {"clinrel": [], "train.py": ["train"], "pretrain_mlm.py": ["pretrain"]}
LAUNCHERS = ("accelerate", "torchrun")
# Parsed but not executed: a server, Ray, several machines, a real encoder's download, and a synopsis's placeholders.
PARSE_ONLY_PATTERN = re.compile(r"clinrel serve|--engine ray|--nnodes|clinrel models \w|\b(MODEL|RECIPE|TRAIN|DEV)\b")
MESH_RECORD = (
    "<DescriptorRecord><DescriptorUI>{}</DescriptorUI><DescriptorName><String>{}</String></DescriptorName>"
    "</DescriptorRecord>"
)
OBO_TERM = "format-version: 1.2\nontology: sample\n\n[Term]\nid: {}\nname: {}\n"
PUBLISHER_FILES = {
    "mondo": ("mondo.obo", OBO_TERM.format("MONDO:0100096", "COVID-19").encode()),
    "hpo": ("hp.obo", OBO_TERM.format("HP:0012735", "Cough").encode()),
    "mesh": (
        "desc2025.gz",
        gzip.compress(
            f"<DescriptorRecordSet>{MESH_RECORD.format('D000086382', 'COVID-19')}"
            f"{MESH_RECORD.format('D006493', 'Heparin')}</DescriptorRecordSet>".encode()
        ),
    ),
}
# The outputs of the tutorial's jobs, and a string that shows that each holds a result.
EXPECTED_CONTENT = {
    "tutorial.md": {
        "kgx/edges.tsv": "MESH:D006493\tbiolink:in_clinical_trials_for\tMESH:D000086382",
        "timelines.csv": "resolved",
        "batch.json": "predictions",
        "own-model/results.json": "self_training",
    }
}

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_code_blocks(page):
    """Return the language and the code of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def iter_commands(language, code):
    """Yield each shell line that calls clinrel, directly or through a launcher, and the arguments of that call."""
    if language not in ("sh", "text", ""):
        return
    for line in code.replace("\\\n", " ").splitlines():
        prefix = rf"(?:\w+=\S+ )*(?:(?:{'|'.join(LAUNCHERS)}|python(?= (?:-m |\w+\.py))) (?:.*? )??)?"
        if match := re.match(rf"{prefix}({'|'.join(map(re.escape, ENTRY_POINTS))}) ([^|>]*)", line):
            yield line, [*ENTRY_POINTS[match[1]], *shlex.split(match[2], comments=True)]


def parse_command(arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    import_module(f"clinrel.commands.{arguments[0]}").add_arguments(parser)
    return vars(parser.parse_args(arguments[1:]))


def get_size_options(command, output, page):
    """Return the options that make a training command quick. A model that the page then runs must predict labels."""
    if command == "pretrain":
        return ["--max_steps=2", "--head_warmup_steps=1", "--encoder_layers=0", "--bf16=false"]
    if command != "train":
        return []
    step_count = 40 if f"clinrel extract {output} " in page.read_text("utf-8") else 2
    return [*TINY_OPTIONS, "--encoder_layers=0", f"--max_steps={step_count}", f"--eval_steps={step_count}"]


@pytest.fixture
def remote_sources(hub, monkeypatch, tmp_path):
    """Serve `load_dataset` and vocabulary downloads from the loopback Hub, and shrink the starter corpora."""
    for name, value in {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_OFFLINE": False,
        "HF_UPDATE_DOWNLOAD_COUNTS": False,
        "USE_PARQUET_EXPORT": False,  # it would query the dataset viewer, on another host
        "HF_DATASETS_CACHE": tmp_path / "hf-home/datasets",
    }.items():
        monkeypatch.setattr(datasets.config, name, value)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # a cached client keeps the previous endpoint
    hub.repos["publisher/files"] = HubRepo(private=False, files=dict(PUBLISHER_FILES.values()))
    for name in PUBLISHER_URLS:
        url = f"{hub.url}/publisher/files/resolve/main/{PUBLISHER_FILES[name][0]}"
        monkeypatch.setitem(PUBLISHER_URLS, name, [url])

    def load_starter(name, split):
        suffix = "" if split == "train" else " We test adults with mild fever."
        return [{**document, "text": document["text"] + suffix} for document in CORPORA[name][: 2 if suffix else None]]

    monkeypatch.setattr("clinrel.datasets_scripts.corpora.specifiers.load_starter", load_starter)


@pytest.mark.parametrize("page", [page for page in PAGES if list_code_blocks(page)], ids=lambda page: page.name)
def test_examples_run_in_page_order(page, sample_paths, remote_sources):
    namespace = {}
    for language, code in list_code_blocks(page):
        if language == "python":
            compiled = compile(code, page.name, "exec")
            if "import ray" not in code:  # Ray Data would start a cluster
                exec(compiled, namespace)
        elif language == "yaml":
            Path("recipe.yaml").write_text(code, "utf-8")
            clinrel.FineTuningArguments.from_recipe("recipe.yaml", train_data="my-corpus", output_dir="out")
        for line, arguments in iter_commands(language, code):
            options = parse_command(arguments)
            if PARSE_ONLY_PATTERN.search(line) or "python scripts/" in code:  # the scripts need real text and encoders
                continue
            output = options.get("output") or options.get("output_dir")
            # A page may itself create a file that other pages assume.
            if output and (path := Path(output).absolute()) in sample_paths:
                sample_paths.remove(path)
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            assert main([*arguments, *get_size_options(arguments[0], output, page)]) == 0, line
            assert not output or Path(output).exists(), line
    for name, expected in EXPECTED_CONTENT.get(page.name, {}).items():
        assert expected in Path(name).read_text("utf-8"), name


@for_each_page
def test_links_and_scripts_exist(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
    source_paths = re.findall(r"(?<![\w/])(?:benchmarks|scripts|modeling|datasets_scripts|src|tests)/[\w/]+\.py", text)
    assert [path for path in source_paths if not (ROOT / path).is_file()] == []


def test_reference_names_every_command_and_export():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in [*COMMANDS, *clinrel.__all__] if not re.search(rf"`{name}\b", reference)] == []


def test_manual_names_every_training_option():
    manual = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("reference.md", "training.md"))
    options = clinrel.FineTuningArguments.get_declared_fields() - {"recipe_name"}
    assert [name for name in options if not re.search(rf"(`|--){name}\b", manual)] == []
