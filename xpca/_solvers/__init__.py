"""The solver, which finds the leading eigenpairs of the centred rows to the accuracy contract.

Start reading at solve.py, which has the ladder of routes, and then tolerance.py, which has the
inequality by which a result is accepted.
"""
