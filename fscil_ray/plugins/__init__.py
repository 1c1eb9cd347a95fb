"""Users' own code: what it has registered, and the files that it is made of."""
