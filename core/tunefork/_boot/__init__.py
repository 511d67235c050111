"""`tunefork run` puts this folder on PYTHONPATH. Its modules import nothing of tunefork until a kernel library is."""
