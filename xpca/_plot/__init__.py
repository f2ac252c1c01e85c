"""The parts of `xpca.plot`. None of them imports matplotlib until it draws."""
