"""What a DataLoader and a tokenizer give: lists that are not `[x, y]`, masks, and datasets."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader

import xpca
from xpca import PCA, IncrementalPCA

from ..backends import to_numpy
from ..reference import assert_contract, decaying

TAKE_BATCHES = {
    "loader": lambda batches: PCA(2).fit(lambda: iter(batches)),
    "list": lambda batches: PCA(2).fit(list(batches)),
    "stream": lambda batches: IncrementalPCA(2).fit(iter(batches)),
    "partial_fit": lambda batches: [*map(IncrementalPCA(2).partial_fit, batches)][-1],
}
every_way = pytest.mark.parametrize("fit", TAKE_BATCHES.values(), ids=TAKE_BATCHES)


@pytest.fixture
def X(rng):
    return decaying(rng, 400, 12)


@pytest.fixture
def padded(rng):
    """Hidden states of shape (batch, tokens, d), with as many tokens as d, and their int64 mask."""
    mask = (np.arange(6) < rng.integers(1, 7, (10, 1))).astype("int64")
    return np.where(mask[..., None], rng.standard_normal((10, 6, 6)), 50).astype("float32"), mask


@every_way
def test_lists_that_were_collated_into_columns_are_refused(fit, X):
    rows = X.tolist()
    for samples in rows, [(row, 1) for row in rows], X.reshape(100, 4, 12).tolist():
        with pytest.raises(ValueError, match=r'torch\.stack\(batch, 1\).*with_format\("torch"\)'):
            fit(DataLoader(samples, batch_size=50))
    assert_contract(fit([torch.stack(batch, 1) for batch in DataLoader(rows, batch_size=50)]), X)


def test_one_such_batch_is_refused_by_everything(X):
    batch, pca = next(iter(DataLoader(X.tolist(), batch_size=12))), PCA(2).fit(X)
    for call in pca.fit, pca.transform, IncrementalPCA(2).fit, xpca.pca:
        with pytest.raises(ValueError, match=r"torch\.stack\(batch, 1\)"):
            call(batch)


def test_a_list_of_rows_that_no_loader_made_is_still_a_table(X):
    assert_contract(PCA(2).fit(list(torch.tensor(X))), X)
    assert_contract(PCA(2).fit([torch.tensor(row).float() for row in X]), X.astype("float32"))
    assert_contract(IncrementalPCA(2).partial_fit(list(X)), X)


@every_way
def test_two_tables_of_one_width_are_refused(fit, X):
    for second in X[200:], X[200:250], X[200:].tolist():
        with pytest.raises(ValueError, match="several tables of one width"):
            fit([[X[:200], second]])


@every_way
def test_a_batch_that_begins_with_its_index_says_what_to_pass(fit, X):
    for index in range(400), "ab" * 200, np.arange(400)[:, None]:
        samples = zip(index, X, strict=True)
        with pytest.raises(ValueError, match=r"batch\[1\] for batch in loader"):
            fit(DataLoader(list(samples), batch_size=50))


@every_way
@pytest.mark.parametrize("kind", ["int64", "bool", "float32"])
def test_a_mask_in_a_batch_is_refused(fit, kind, padded, place):
    h, mask = place(padded[0]), padded[1].astype(kind)
    shapes = mask, mask[..., None], mask.ravel(), mask[:, None, None, :], (1.0 - mask) * -1e9
    encoding = {"input_ids": place(padded[1] * 7), "attention_mask": place(mask)}
    for others in *([place(x)] for x in shapes), [np.arange(10), place(mask)], [encoding]:
        with pytest.raises(ValueError, match=r"sample_weight.*h\[mask\.bool\(\)\].*labels"):
            fit([(h, *others)])


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_a_mask_in_place_of_y_is_refused(estimator, padded, place):
    (h, mask), rows = map(place, padded), padded[0][padded[1] == 1]
    pca = estimator(2).fit(h, sample_weight=mask)
    calls = [pca.fit, pca.fit_transform, pca.score, lambda *pair: pca.fit(pair)]
    for call in *calls, getattr(pca, "partial_fit", pca.fit):
        with pytest.raises(ValueError, match="may be a padding mask"):
            call(h, mask)
    for data, y in (
        (h, padded[1].tolist()),
        ([h, h], [mask, mask]),
        ([h[:5, ...], h[5:, ...]], mask),
    ):
        with pytest.raises(ValueError, match="may be a padding mask"):
            pca.fit(data, y)
    assert_contract(pca, rows)
    assert_contract(pca.fit(h, mask, sample_weight=mask), rows)  # so y holds labels


@every_way
def test_labels_are_ignored(fit, X, rng):
    tokens = X[:396].reshape(33, 12, 12)
    for x, y in (
        (X, rng.integers(2, size=400)),
        (X, X[:, :3] > 1),
        (tokens, rng.integers(2, size=33)),
        (X, pd.Series([[1], [2, 3]] * 200)),
        (X[:, None, :], rng.integers(2, size=400)),
        (tokens, np.full((33, 12), pd.NA)),
        (tokens, [[np.ones((2, 4)), np.ones((2, 3))]] * 33),
        (tokens, rng.integers(9, size=(33, 12))),
    ):
        assert_contract(fit([(x, y)]), x)


@pytest.mark.parametrize("tokens", [4, 6])
def test_a_mask_for_each_batch_says_how_to_join_them(tokens, padded):
    h, mask = map(torch.tensor, padded)
    batches, masks = [h[:5], h[5:, :tokens]], [mask[:5], mask[5:, :tokens]]
    with pytest.raises(ValueError, match=r"torch\.cat\(\[m\.flatten\(\) for m in masks\]\)"):
        PCA(2).fit(batches, sample_weight=masks)
    pca = PCA(2).fit(batches, sample_weight=torch.cat([m.flatten() for m in masks]))
    rows = torch.cat([x[m.bool()] for x, m in zip(batches, masks, strict=True)])
    assert_allclose(to_numpy(pca.mean_), rows.mean(0), atol=1e-6)


def test_a_dataset_says_what_to_pass():
    class Dataset:
        """As in Hugging Face's library, it has a shape, and its rows are dictionaries."""

        shape = 400, 2

        def __len__(self):
            return 400

        def __getitem__(self, row):
            return {"text": "a", "embedding": [0.0, 1.0]}

    for call in PCA(1).fit, IncrementalPCA(1).partial_fit, xpca.pca:
        with pytest.raises(
            TypeError, match=r'got a Dataset.*with_format\("arrow"\)\["embedding"\]'
        ):
            call(Dataset())
