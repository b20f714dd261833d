"""An arm on a base that floats freely. The public names are in `torqline.space`."""
