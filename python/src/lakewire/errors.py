"""What a pipeline's author is told."""

from typing import NoReturn


class PipelineError(Exception):
    """It is shown with the line of the pipeline that raised it, unless it already names a place."""

    def __init__(self, message: str, hint: str | None = None, *, is_placed: bool = False) -> None:
        super().__init__(message)
        self.hint = hint
        self.is_placed = is_placed


class AnalysisException(PipelineError):
    """The server's refusal of a query, under PySpark's name for that."""

    def __init__(self, message: str, hint: str | None = None, state: str = "", *, is_placed: bool = False) -> None:
        super().__init__(message, hint, is_placed=is_placed)
        self.state = state


def refuse(what: str, hint: str | None = None) -> NoReturn:
    raise PipelineError(f"{what} cannot become SQL", hint)
