"""From rows to their spectrum. A solver finds rough eigenpairs, and the driver makes them right."""
