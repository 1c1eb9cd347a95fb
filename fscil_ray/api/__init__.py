"""The verbs that Python and the command line share: run, sweep, fit, predict, report and others."""
