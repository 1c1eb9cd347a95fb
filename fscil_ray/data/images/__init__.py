"""Decodes one image file into the square picture that a model sees."""
