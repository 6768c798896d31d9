"""Episodes to learn from: their sources, and how training reads them."""
