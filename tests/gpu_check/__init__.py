"""Check xpca on a GPU within one deadline, and write each result down as it comes."""
