"""Small tools that all packages use: files, locks, locations, messages and progress."""
