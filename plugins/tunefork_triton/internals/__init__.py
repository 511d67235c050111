"""Every use of names that Triton does not promise to keep. Written against 3.4 to 3.9."""
