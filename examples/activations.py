"""Find the principal components of a Hugging Face model's activations, beside scikit-learn.

The text is Python's own reference manual. On a CUDA card, a fit of this size uses tensor cores.
"""

import argparse
import sys
import time
from pydoc_data.topics import topics

import sklearn.decomposition
import torch
from transformers import AutoModel, AutoTokenizer

import xpca

CONTEXT, BATCH = 64, 32  # tokens in a sequence, and sequences at a time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
parser.add_argument("--module", default="h.2.mlp.act", help="whose output to analyse")
parser.add_argument("--tokens", type=int, default=12_000)
parser.add_argument("-k", type=int, default=64)
parser.add_argument("--device", default="cpu", help="such as cpu or cuda")
args = parser.parse_args()
on_cuda = args.device.startswith("cuda")
if on_cuda and not torch.cuda.is_available():
    sys.exit("PyTorch finds no CUDA card here.")

model = AutoModel.from_pretrained(args.model, dtype=torch.float32).to(args.device)
text = " ".join(" ".join(topics.values()).split())
tokens = AutoTokenizer.from_pretrained(args.model)(text, verbose=False).input_ids
count = min(args.tokens, len(tokens)) // CONTEXT
sequences = torch.tensor(tokens[: count * CONTEXT], device=args.device).reshape(count, CONTEXT)

outputs = []
model.get_submodule(args.module).register_forward_hook(lambda _, __, out: outputs.append(out))
with torch.no_grad():
    for batch in sequences.split(BATCH):
        model(batch)
X = torch.cat(outputs)  # (sequences, tokens, d), which xpca takes as it is


def timed(estimator, data):
    """The second of two fits, since the first also loads libraries."""
    for _ in range(2):
        start = time.perf_counter()
        estimator.fit(data)
        if on_cuda:
            torch.cuda.synchronize()
    return estimator, 1e3 * (time.perf_counter() - start)


pca, ours = timed(xpca.PCA(args.k), X)
_, theirs = timed(sklearn.decomposition.PCA(args.k), X.flatten(0, 1).cpu().numpy())
print(f"{tuple(X.shape)} activations of {args.model}, on {pca.components_.device}")
print(f"{args.k} components keep {pca.explained_variance_ratio_.sum():.2%} of the variance")
print(f"xpca: {ours:.1f} ms ({pca.solver_}); scikit-learn, on the CPU: {theirs:.1f} ms")
