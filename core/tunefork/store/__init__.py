"""The store: a folder of versioned JSON files. Its format is public, and these modules are not."""
