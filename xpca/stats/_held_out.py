"""The T² and Q that the fitted rows would have if they were new, by cross-validation."""

import numpy as np

from .._backends import Array
from .._data import joining, progress_bar
from ._distances import measure
from ._model import generator
from ._resampling import sampled, unfitted_like
from ._scaled import ScaledRows

FOLDS = 20  # with ten, T² of 100 x 100 rows and 25 components raised only half its false alarms


def as_if_new(data: ScaledRows) -> Array:
    """(m, 2) For the fitted rows or a sample of them, in the form of `Distances.sample`."""
    pca, model, rows = data.pca, data.model, sampled(data.rows)
    own = measure(ScaledRows(pca, rows)).values
    present = np.flatnonzero(~np.isnan(own[:, 0]))
    if not data.rank:
        return own[present]
    if len(present) < 3:
        raise ValueError(f"Limits for new rows need a fit of at least 3 rows, not {len(present)}.")

    folds, held_out = min(FOLDS, len(present)), own.copy()
    dealt = generator(None).permutation(len(present)) % folds
    with progress_bar(pca.progress) as bar:
        for fold in range(folds):
            chosen, weights = present[dealt == fold], np.zeros(len(own))
            weights[present[dealt != fold]] = 1
            refit = unfitted_like(pca, min(data.rank, len(present) - len(chosen)))
            try:
                refit.fit(rows, sample_weight=weights)
            except ValueError as error:
                raise ValueError(
                    "Limits for new rows come from fits that leave some rows out, and one of those "
                    f"failed. {error}"
                ) from error
            with rows.exact():
                new_rows = joining.taken(rows, chosen)
            found = measure(ScaledRows(refit, new_rows))
            held_out[chosen] = found.values * [1, (found.unit / data.unit) ** 2]
            if bar is not None:
                bar.update(len(chosen))
    if data.rank == model.width:  # a refit may lack a direction, but the model itself lacks none
        held_out[:, 1] = 0

    # The refits had fewer rows than the model, so they exaggerate the gap between a row's fitted
    # and held-out values. That gap goes as 1/n for a component that stands clear of the next, and
    # as 1/sqrt(n) for one that does not, so we take the power between. The fitted T² has a fixed
    # mean. The fitted Q does not: it lies as far below the truth as the held-out one lies above.
    ratio = (len(present) * (1 - 1 / folds) / model.rows) ** 0.75
    values = own + [ratio, 2 * ratio / (1 + ratio)] * (held_out - own)
    return values[~np.isnan(values[:, 0])]
