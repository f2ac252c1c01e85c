"""The fitted model, the pure functions that apply it to rows, and its file.

Start with fitted.py, which is the model, and projection.py, which is what it does to a block.
"""
