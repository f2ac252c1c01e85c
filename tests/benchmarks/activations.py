"""Activations of pretrained Hugging Face models, cached outside the repository.

The text is Python's own reference manual, which every installation carries. The photographs come
with scikit-learn (danielbuechele and vultilion, CC BY 2.0).
"""

import os
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "xpca-benchmarks")
CONTEXT = 48  # tokens in a sequence; the first carries values of 1,000 deviations


def cached(source, n):
    """The first `n` rows that the function `source` gives, as a float32 tensor."""
    path = CACHE / f"{source.__name__}-{n}.npy"
    if not path.exists():
        with torch.inference_mode():
            rows = source(n)
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, rows.flatten(0, -2)[:n].numpy())
    return torch.from_numpy(np.load(path))


def gpt2_residual(n):
    return _inside_distilgpt2(n, lambda model: model.h[1])


def gpt2_mlp(n):
    return _inside_distilgpt2(n, lambda model: model.h[2].mlp.act)


def gpt2_keys(n, context=640):
    """The keys of one attention head after another, `context` tokens for each."""
    tokenizer, model = _pretrained("distilbert/distilgpt2")
    count = -(-n // (context * model.config.n_layer * model.config.n_head))
    tokens = tokenizer(_english(), return_tensors="pt", verbose=False).input_ids[0]
    cache = model(tokens[: count * context].reshape(count, context), use_cache=True).past_key_values
    return torch.stack([layer.keys for layer in cache.layers], dim=1)


def distilbert_output(n):
    """It ends in a LayerNorm, which leaves one direction null."""
    tokenizer, model = _pretrained("distilbert/distilbert-base-uncased")
    return torch.cat([model(batch).last_hidden_state for batch in _batches(tokenizer, n)])


def minilm_sentences(n):
    tokenizer, model = _pretrained("sentence-transformers/all-MiniLM-L6-v2")
    words = _english().split()
    step = len(words) // n
    sentences = [" ".join(words[i * step : i * step + 16]) for i in range(n)]
    pooled = []
    for start in range(0, n, 100):
        batch = tokenizer(sentences[start : start + 100], padding=True, return_tensors="pt")
        pooled.append((model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(pooled))


def dinov2_patches(n):
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d
    from transformers import AutoModel

    crops = [
        extract_patches_2d(photo, (224, 224), max_patches=n // 512 + 1, random_state=0)
        for photo in load_sample_images().images
    ]
    pixels = torch.from_numpy(np.concatenate(crops)).permute(0, 3, 1, 2) / 255
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    return model((pixels - 0.45) / 0.225).last_hidden_state[:, 1:]  # ImageNet's mean and deviation


def _inside_distilgpt2(n, layer):
    tokenizer, model = _pretrained("distilbert/distilgpt2")
    outputs = []
    layer(model).register_forward_hook(lambda _, __, output: outputs.append(output))
    for batch in _batches(tokenizer, n):
        model(batch)
    return torch.cat(outputs)


def _batches(tokenizer, n):
    count = -(-n // CONTEXT)
    tokens = tokenizer(_english(), return_tensors="pt", verbose=False).input_ids[0]
    return tokens[: count * CONTEXT].reshape(count, CONTEXT).split(32)


def _pretrained(name):
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)


def _english():
    return " ".join(re.sub(r"[-=*+|]{3,}", " ", " ".join(topics.values())).split())
