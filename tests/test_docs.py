"""The Python blocks of each page run, in order, and its links lead somewhere."""

import re
import shutil

import pytest

from xpca.plot._text import cjk_families

from .conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CHINESE = re.compile("[\u4e00-\u9fff]")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs some examples in order, in one namespace."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples/data", "examples/data")

    def run(page, examples):
        namespace = {"__name__": "__main__"}
        for example in examples:
            exec(compile(example, str(page), "exec"), namespace)
            plt.close("all")

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, run):
    run(page, [example for example in examples(page) if not CHINESE.search(example)])


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(map(CHINESE.search, examples(page)))],
    ids=lambda p: p.name,
)
def test_examples_in_chinese_run(page, run):
    """They use what the page's first example defines."""
    if not cjk_families():
        pytest.skip("needs a Chinese font")
    first, *others = examples(page)
    run(page, [first, *filter(CHINESE.search, others)])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
