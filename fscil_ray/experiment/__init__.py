"""One job's way from settings to predictions. Ray only decides where each step runs."""
