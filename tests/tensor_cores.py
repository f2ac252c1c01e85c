"""A covariance fit on the tensor-core kernel, which no public option selects yet."""

from dataclasses import replace

from xpca import PCA
from xpca._input import read
from xpca._parameters import read_request
from xpca._pca import fit_rows


def fit_on_tensor_cores(X, k, sample_weight=None):
    """`X` is a torch tensor or, shared through DLPack, a CuPy array."""
    import torch

    from xpca._backends.tensor_cores import TensorCoreBackend

    X = X if isinstance(X, torch.Tensor) else torch.from_dlpack(X)
    data, pca = read(X, sample_weight, natively=True), PCA(k)
    rows = replace(data.rows, backend=TensorCoreBackend.on_device_of(X))
    pca._fitted = fit_rows(replace(data, rows=rows), read_request(pca), "covariance_eigh")
    return pca
