"""Turns LeRobot's ACT and Diffusion Policy checkpoints into bundles."""
