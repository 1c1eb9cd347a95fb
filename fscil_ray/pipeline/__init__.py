"""A job, and each cached step that takes it from images to scores."""
