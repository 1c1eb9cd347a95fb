"""Each function draws one matplotlib figure."""
