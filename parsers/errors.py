"""The one exception that a parser raises."""


class NotThisTool(ValueError):
    """The text is not the output of the tool that it was read as."""

    def __init__(self, tool: str) -> None:
        super().__init__(tool)
        self.tool = tool

    def __str__(self) -> str:
        return f"this is not the output of {self.tool}"
