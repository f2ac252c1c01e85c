"""Reduce (batch, tokens, d) bfloat16 features to three components, and show them as colours.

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

figure = Figure(figsize=(8, 1.6), layout="constrained")
pictures = photos[0], colors[0].numpy(), photos[1], colors[1].numpy()
titles = ["Photograph", "PC1 to PC3 as RGB"] * 2
for ax, picture, title in zip(figure.subplots(1, 4), pictures, titles, strict=True):
    ax.imshow(picture)
    ax.set_title(title, fontsize="medium")
    ax.set_axis_off()
figure.savefig(args.output)
print(f"Wrote {args.output}")
