"""Parts for providers and adapters. Import them from `tunefork.kit`."""
