"""The Python blocks of each page run, in order, and its links lead somewhere."""

import re
import shutil
from itertools import chain, count, filterfalse
from urllib.parse import unquote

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


def prose(page):
    """Its text outside the fenced blocks, where a comment would pass for a heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.S | re.M)


def anchors(page):
    """By GitHub's rule: lower case, no punctuation, hyphens for spaces, and numbers for repeats."""
    found = set()
    for heading in re.findall(r"^#{1,6} +(.*?)(?: +#+)? *$", prose(page), re.M):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading)
        name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        names = chain([name], (f"{name}-{number}" for number in count(1)))
        found.add(next(filterfalse(found.__contains__, names)))
    return found


def broken_links(page):
    def leads_somewhere(link):
        path, _, anchor = map(unquote, link.partition("#"))
        target = page.parent / path if path else page
        if anchor and target.suffix == ".md":
            return target.exists() and anchor in anchors(target)
        return target.exists()

    return list(filterfalse(leads_somewhere, re.findall(r"\]\((?!https?:)([^)]+)", prose(page))))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert broken_links(page) == []


def test_a_link_to_a_missing_page_or_heading_is_found(tmp_path):
    headings = "# What's `fit_transform`, in [T](x.md) & Q?\n## Twice\n### Twice ##\n"
    (tmp_path / "other.md").write_text(headings + "```python\n# A comment\n```\n")
    sound = ["#here", "other.md", "other.md#twice", "other.md#twice-1", "https://example.org#x"]
    sound += ["other.md#whats-fit_transform-in-t--q"]
    broken = ["#twice", "#Here", "gone.md", "gone.md#here", "other.md#here", "other.md#twice-2"]
    broken += ["other.md#a-comment"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n" + " ".join(f"[text]({link})" for link in sound + broken))
    assert broken_links(page) == broken
