"""The methods, one short file each. `registry` lists them."""
