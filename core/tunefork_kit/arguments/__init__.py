"""Protects what a call can change: its arguments, and the random state."""
