"""What an `IncrementalPCA` remembers of rows that it cannot read again.

stream.py sums up some batches. history.py knows which batches those were, so that processes can
pool their streams as often as they like and still count each row once.
"""
