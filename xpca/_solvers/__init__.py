"""From rows to their leading eigenpairs, within the contract. Start reading at solve.py."""
