"""The T² and Q that the fitted rows would have if they were new, by cross-validation."""

import numpy as np

from .._backends import Array
from .._data import joining, progress_bar
from ._distances import measure
from ._model import generator
from ._resampling import sampled, split_weights, unfitted_like
from ._scaled import ScaledRows


def as_if_new(data: ScaledRows) -> Array:
    """The (m, 2) T² and Q of the fitted rows or a sample of them, as in `Distances.sample`."""
    pca, model = data.pca, data.model
    if data.rows.weights is None:
        rows = sampled(data.rows)
        weights = np.ones(rows.shape[0])
    else:
        rows, weights = split_weights(data.rows, sample=True)
        weights /= weights.mean()
    own = measure(ScaledRows(pca, rows)).values
    present = np.flatnonzero(~np.isnan(own[:, 0]))
    if not data.rank:
        return own[present]
    if len(present) < 3:
        raise ValueError(f"Limits for new rows need a fit of at least 3 rows, not {len(present)}.")

    # With ten folds the T² limit was too high. For 100 x 100 and k = 25, it flagged alpha / 2.
    folds, held_out = min(20, len(present)), own.copy()
    dealt = generator(None).permutation(len(present)) % folds
    with progress_bar(pca.progress) as bar:
        for fold in range(folds):
            chosen, others = present[dealt == fold], np.zeros(len(own))
            others[present[dealt != fold]] = 1
            refit = unfitted_like(pca, min(data.rank, len(present) - len(chosen)))
            try:
                refit.fit(rows, sample_weight=weights * others)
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

    # The gap between a row's fitted and held-out values shrinks as a fit gets more rows, so that of
    # the model is only a share r of that of the refits. It goes as 1 / n for a component that
    # stands clear of the next, and as 1 / sqrt(n) for one that does not. We take the power 3/4.
    r = (len(present) * (1 - 1 / folds) / model.rows) ** 0.75
    # The mean of the fitted T² is fixed, so a new row's T² is own + r * (held_out - own). But the
    # fitted Q lies as far below the truth as a new row's lies above it. If that distance is b for
    # the refits, then held_out - own = b + r b, and a new row's Q is own + 2 r b.
    values = own + [r, 2 * r / (1 + r)] * (held_out - own)
    return values[~np.isnan(values[:, 0])]
