"""The release. It stands here, and not in the metadata, so that a plain checkout runs too."""

VERSION = "0.3.0"
