"""Show (batch, tokens, d) bfloat16 features as colours, by a shared PCA and by each image's own.

The photographs come with scikit-learn, under CC BY 2.0: flickr.com/photos/danielbuechele (the
temple) and flickr.com/photos/vultilion (the flower).
"""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images

import xpca

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="token_colors.png", metavar="FILE.png")
args = parser.parse_args()

photos = np.stack(load_sample_images().images)
pixels = torch.from_numpy(photos).permute(0, 3, 1, 2) / 127.5 - 1

# An untrained patch embedding stands in for a vision transformer, so nothing is downloaded.
torch.manual_seed(0)
embed = torch.nn.Sequential(torch.nn.Conv2d(3, 128, kernel_size=8, stride=8), torch.nn.GELU())
with torch.no_grad():
    grid = embed(pixels).permute(0, 2, 3, 1)
features = grid.flatten(1, 2).bfloat16()

# One fit over the whole batch, so that a colour means the same in every picture.
pca = xpca.PCA(n_components=3, whiten=True)
scores = pca.fit_transform(features)
colors = scores.sigmoid().unflatten(1, grid.shape[1:3])
print(f"{tuple(features.shape)} {features.dtype} -> {tuple(scores.shape)} {scores.dtype}")
print(f"Variance kept: {pca.explained_variance_ratio_.sum():.2%}")

# A PCA for each image, in one call, which spends all three colours on that image's own contrasts.
each = xpca.pca(features, n_components=3)
own_scores = each.scores / each.explained_variance.sqrt()[:, None]
own_colors = own_scores.sigmoid().unflatten(1, grid.shape[1:3])
print("Kept in each image:", *(f"{kept:.2%}" for kept in each.explained_variance_ratio.sum(dim=1)))

figure = Figure(figsize=(7.5, 3.7), layout="constrained")
columns = {"Photograph": photos, "One PCA of both": colors, "A PCA for each image": own_colors}
for axes, (title, pictures) in zip(figure.subplots(2, 3).T, columns.items(), strict=True):
    axes[0].set_title(title, fontsize="medium")
    for ax, picture in zip(axes, pictures, strict=True):
        ax.imshow(np.asarray(picture))
        ax.set_axis_off()
figure.savefig(args.output)
print(f"Wrote {args.output}")
