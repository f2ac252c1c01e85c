"""Meeting other libraries. None is imported until the user's own code has brought it in."""
