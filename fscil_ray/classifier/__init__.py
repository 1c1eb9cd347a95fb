"""The saved model: learning one, adding classes to it, predicting and exporting."""
