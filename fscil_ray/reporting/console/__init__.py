"""What users read: results on stdout, progress and messages on stderr."""
