"""What a sweep searches, and how its trials are proposed and compared."""
