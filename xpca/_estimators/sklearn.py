"""scikit-learn's estimator protocol, without importing scikit-learn until it calls."""

import inspect
import sys
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np

from .._backends import Array
from .._data import frames
from .._data.labels import named
from .._errors import NotFittedError

T = TypeVar("T", bound="Transformer")


class Transformer:
    _weighted_methods: tuple[str, ...] = ("fit",)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in defaults_of(type(self).__init__)}

    def set_params(self, **params: Any) -> Self:
        known = list(defaults_of(type(self).__init__))
        for name in params.keys() - known:
            raise ValueError(f"Invalid parameter {name!r} for {self}. Valid ones are {known}.")
        vars(self).update(params)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` return a "pandas", "polars" or "pyarrow" frame, or the "default"."""
        if transform not in (None, "default", *frames.LIBRARIES):
            raise ValueError(
                f"transform must be 'default' or one of {(*frames.LIBRARIES,)}, not {transform!r}."
            )
        if transform:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this name
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the score columns: "pca0", "pca1" and so on."""
        model: Any = self
        count = model.n_components_
        if input_features is not None:
            if named(model._names) and tuple(input_features) != model._names:
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != model.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({model.n_features_in_}), got {len(input_features)}."
                )
        return np.asarray([f"{self._prefix}{i}" for i in range(count)], object)

    def set_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether scikit-learn's metadata routing passes weights to `fit`."""
        return with_request(self, "fit", sample_weight)

    def get_metadata_routing(self) -> Any:
        from sklearn import clone
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):
            return clone(self._metadata_request, safe=False)
        request = MetadataRequest(owner=type(self).__name__)
        for method in self._weighted_methods:
            getattr(request, method).add_request(param="sample_weight", alias=None)
        return request

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        fills_gaps = getattr(self, "missing", None) in ("mean", "impute")
        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
            input_tags=InputTags(sparse=True, three_d_array=True, allow_nan=fills_gaps),
            array_api_support=False,  # that tag promises to refuse arrays of another library
        )

    def __repr__(self) -> str:
        defaults = defaults_of(type(self).__init__)
        params = ((name, repr(value)) for name, value in self.get_params().items())
        changed = (f"{name}={text}" for name, text in params if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"

    @property
    def _prefix(self) -> str:
        return type(self).__name__.lower()

    @property
    def _output(self) -> str | None:
        return vars(self).get("_sklearn_output_config", {}).get("transform")

    def _as_output(self, scores: Array, X: Any) -> Any:
        sklearn = sys.modules.get("sklearn")
        library = self._output or (sklearn and sklearn.get_config()["transform_output"])
        if library in (None, "default"):
            return scores
        index = frames.index_of(X) if library == "pandas" else None
        return frames.to_frame(scores, self.get_feature_names_out().tolist(), str(library), index)


def with_request(model: T, method: str, alias: bool | str | None) -> T:
    request = model.get_metadata_routing()
    getattr(request, method).add_request(param="sample_weight", alias=alias)
    vars(model)["_metadata_request"] = request  # `clone` copies this name
    return model


def not_fitted(model: object, cause: str = "Call fit first.") -> NotFittedError:
    """An error that `except` clauses for xpca's class and for scikit-learn's both catch."""
    message = f"This {type(model).__name__} instance is not fitted yet. {cause}"
    theirs = sys.modules.get("sklearn.exceptions")
    return (_both(theirs.NotFittedError) if theirs else NotFittedError)(message)


@cache
def _both(theirs: type) -> type[NotFittedError]:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return NotFittedError, error.args  # pickle cannot find a class that is made here

    return type("NotFittedError", (NotFittedError, theirs), {"__reduce__": reduce})


@cache
def defaults_of(init: Any) -> dict[str, Any]:
    """The named parameters of a constructor, with their default values."""
    _, *parameters = inspect.signature(init).parameters.values()
    return {
        x.name: x.default for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
    }
