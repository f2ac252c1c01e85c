"""Opening a saved model."""

from .._backends import Array, backend_of
from .._model.archive import File, blaming
from . import saving
from .incremental import IncrementalPCA
from .pca import PCA


def load(path: File, *, like: Array = None) -> PCA | IncrementalPCA:
    """Open a model written by `save`, in NumPy or else in the library and device of `like`.

    `path` may be an open binary file. One that is cut short, damaged, foreign, inconsistent or
    too new raises ValueError.
    """
    origin = backend_of(like)
    if like is not None and not hasattr(like, "dtype"):
        raise TypeError(f"like must be an array, not a {type(like).__name__}.")
    contents = saving.read(path)
    model: PCA | IncrementalPCA
    with blaming(path):
        if contents.kind == "PCA" and contents.fitted:
            model = PCA(**contents.params)
        elif contents.kind == "IncrementalPCA" and contents.history:
            model = IncrementalPCA(**contents.params)
            model._history = contents.history.map(lambda stream: stream.to(origin))
        else:
            raise ValueError(f"it holds no whole model of class {contents.kind!r}")
        model._request()
        model.set_output(transform=contents.output)
    if contents.fitted:
        model._start_from(contents.fitted.placed_like(origin.empty))
    model._names = contents.names
    return model
