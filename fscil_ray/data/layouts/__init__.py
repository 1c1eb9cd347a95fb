"""Lists the labelled images of folders, tables and the standard sets."""
