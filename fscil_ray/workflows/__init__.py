"""The verbs that Python and the command line share."""
