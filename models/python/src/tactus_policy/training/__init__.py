"""Imitation learning from recorded episodes."""
