"""The error that a user can put right."""


class InputError(Exception):
    """Bad input. The message names the cause and the fix."""
