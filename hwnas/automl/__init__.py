"""`fit`: the most accurate model that a time budget allows."""
