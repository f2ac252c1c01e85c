"""Opening a saved model."""

from dataclasses import replace
from os import PathLike

from . import _archive
from ._backends import Array, backend_of
from ._incremental import IncrementalPCA
from ._pca import PCA


def load(path: str | PathLike[str], *, like: Array = None) -> PCA | IncrementalPCA:
    """Open a model written by `save`, in NumPy or else in the library and device of `like`.

    A file that is cut short, foreign, inconsistent or too new raises ValueError.
    """
    home = backend_of(like)
    if like is not None and not hasattr(like, "dtype"):
        raise TypeError(f"like must be an array, not a {type(like).__name__}.")
    contents = _archive.read(path)
    model: PCA | IncrementalPCA
    with _archive.blaming(path):
        if contents.kind == PCA._kind and contents.fitted:
            model = PCA(**contents.params)
        elif contents.kind == IncrementalPCA._kind and contents.stream:
            model = IncrementalPCA(**contents.params)
            model._stream = contents.stream.to(home)
        else:
            raise ValueError(f"it holds no whole model of class {contents.kind!r}")
        model._request()
        model.set_output(transform=contents.output)
    if fitted := contents.fitted:
        worker, single = home.worker(), fitted.single or home.wide == home.xp.float32
        model._fitted = replace(fitted.to(worker, worker.precision(single)), like=home.empty)
    model._names = contents.names
    return model
