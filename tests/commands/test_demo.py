from clinrel.commands.cli import main
from clinrel.commands.demo import CHINESE_SAMPLES, ENGLISH_SAMPLES
from clinrel.datasets_scripts.corpora.starter import STARTER_CORPORA, load_starter


def test_the_demo_writes_pages_a_graph_and_a_timeline(workspace, capsys):
    assert main(["demo", "Zinc for cough.", "舌红，脉弦细。"]) == 0
    output = capsys.readouterr().out
    assert "Symptom_Drug" in output
    assert "脉弦" in output
    pages = sorted(page.name for page in (workspace / "clinrel-demo").iterdir())
    assert pages == ["graph.html", "tcm.html", "timeline.html", "trials.html"]


def test_the_samples_are_in_no_starter_corpus():
    corpus = "\n".join(document["text"] for name in STARTER_CORPORA for document in load_starter(name, "train"))
    assert [sample for sample in (*ENGLISH_SAMPLES, *CHINESE_SAMPLES) if sample[:30] in corpus] == []
