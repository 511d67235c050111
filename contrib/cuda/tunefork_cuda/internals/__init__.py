"""The one use of another library's private names."""
