"""Reduced precision: the graphs' conversion, and its test over whole episodes."""
