"""Meeting PyTorch. Only autograd.py may be imported before PyTorch itself has been."""
