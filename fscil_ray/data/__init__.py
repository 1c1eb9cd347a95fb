"""From a folder or CSV to a catalog, a seeded split and a pack of decoded images."""
