"""The provider `cpu`. Read `provider`, and then `hardware`, which is the simplest `kit.Hardware` to copy from."""
