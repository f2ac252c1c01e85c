"""What needs PyTorch. Nothing here is imported until a tensor or a call asks for it."""
