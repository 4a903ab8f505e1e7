"""The one exception that users are meant to see."""


class GanfuseError(Exception):
    """A mistake that the user can mend. The message names the file or option, cause and cure."""
