"""What --plot draws, read from the figure that is saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import xpca

from .tables import KINDS, X, rows, text


@pytest.fixture
def axes(cli, monkeypatch, no_layout):
    """Runs the command, and returns the figure's axes without the cost of rendering them."""

    def run(content, options, notice=""):
        figures = []
        monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
        cli.fit(content, f"{options} --plot out.png")
        assert cli.warnings == notice
        return figures[0].axes

    return run


def legend(ax):
    return {entry.get_text() for entry in ax.get_legend().get_texts()} if ax.get_legend() else set()


def labelled(labels):
    return text([[*row[:3], str(label)] for row, label in zip(rows(), labels, strict=True)])


def test_a_picture_is_written_and_names_stay_text(cli):
    cli.fit(text(header=["length", "width", r"$\depth$", "kind"]), "--plot out.png")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert not cli.warnings


def test_the_scree_of_an_imputed_table_shows_the_models_shares(axes, rng):
    data = rng.normal(size=(80, 1)) * [3, 2, 2, 1] + rng.normal(size=(80, 4))
    data[::3, 1] = np.nan
    notice = "xpca: Missing values imputed by the model: 27\n"
    scree, _ = axes(pd.DataFrame(data).add_prefix("x").to_csv(), "-k 1 --missing impute", notice)
    heights = [bar.get_height() for bar in scree.patches]
    share = xpca.PCA(1, missing="impute").fit(data).explained_variance_ratio_[0]
    np.testing.assert_allclose([heights[0], sum(heights)], [100 * share, 100])


@pytest.mark.parametrize(("k", "shown"), [(1, 10), (4, 10)])
def test_the_scree_goes_beyond_k(axes, rng, k, shown):
    data = rng.normal(size=(30, 20))
    # The shares are flat, so the running total has axes of its own.
    scree, biplot, _ = axes(pd.DataFrame(data).add_prefix("x").to_csv(), f"-k {k}")
    shares = 100 * PCA(shown).fit(data).explained_variance_ratio_
    np.testing.assert_allclose([bar.get_height() for bar in scree.patches], shares)
    colours = [bar.get_facecolor() for bar in scree.patches]
    assert colours.count(colours[0]) == k
    assert biplot.get_ylabel().startswith("PC2")


def test_one_column_gets_a_scree_alone(axes):
    [scree] = axes(text(), "--columns length")
    assert [bar.get_height() for bar in scree.patches] == [pytest.approx(100)]


@pytest.mark.parametrize(
    "options", ["-k 2", "-k 2 --label kind", "-k 1 --columns 1-2 --label kind"]
)
def test_groups_colour_the_points(axes, options):
    assert legend(ax := axes(text(), options)[-1]) >= set(KINDS)
    assert ax.get_legend().get_title().get_text() == "kind"


@pytest.mark.parametrize("k", [1, 3])
def test_components_pick_the_axes(axes, k):
    _, biplot = axes(text([row[:3] for row in rows()], "abc"), f"-k {k} --components 3,1")
    expected = PCA().fit_transform(X)[:, [2, 0]]
    np.testing.assert_allclose(biplot.collections[0].get_offsets(), expected)


@pytest.mark.parametrize("labels", [[f"tree {i}" for i in range(24)], range(1990, 2014)])
def test_a_label_that_differs_in_each_row_names_the_points(axes, labels):
    _, biplot = axes(labelled(labels), "--label kind")
    assert {note.get_text() for note in biplot.texts} >= set(map(str, labels))
    assert not legend(biplot)


def test_a_label_that_measures_gets_a_colour_scale(axes):
    *_, scale = axes(labelled(X[:, 0]), "--label kind")
    assert scale.get_ylim() == (X[:, 0].min(), X[:, 0].max())
    assert scale.get_ylabel() == "kind"
