"""The bundles that this process runs from, or adds to."""

from tunefork import kit

BUNDLES = kit.BundleConnection()
"""The adapter fills it in, perhaps while TileLang is still being imported, and `building` follows it."""
