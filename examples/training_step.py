"""PCA inside a training step: teach a classifier to keep its features in three dimensions.

The digits are E. Alpaydin and C. Kaynak's, from the UCI repository, as bundled with scikit-learn.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import xpca

digits = load_digits()
X, y = torch.from_numpy(digits.data / 16).float(), torch.from_numpy(digits.target)
train, test = slice(1200), slice(1200, None)


def fit_classifier(penalty):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 16))
    head = nn.Linear(16, 10)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.02)
    for _ in range(60):
        features = encoder(X[train])
        # The features require gradients, so gradients flow back through the fit.
        kept = xpca.PCA(n_components=3).fit(features).explained_variance_ratio_.sum()
        loss = nn.functional.cross_entropy(head(features), y[train]) + penalty * (1 - kept)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return encoder, head


for penalty in (0, 1):
    encoder, head = fit_classifier(penalty)
    with torch.no_grad():
        pca = xpca.PCA(n_components=3).fit(encoder(X[train]))
        guesses = head(pca.reconstruct(encoder(X[test]))).argmax(dim=1)
    kept, accuracy = pca.explained_variance_ratio_.sum(), (guesses == y[test]).float().mean()
    print(f"Penalty {penalty}: 3 of 16 components keep {kept:.1%}; test accuracy {accuracy:.1%}")
