"""From finished runs and sweeps to a paper's tables and figures, and one page that holds them."""
