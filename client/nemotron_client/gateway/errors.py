"""The gateway's own refusals. As in the SDK, an error's `code` is its gRPC status."""

from collections.abc import Iterable

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError, Reason


class UnauthenticatedError(AsrError):
    code = "UNAUTHENTICATED"


class ForbiddenError(AsrError):
    code = "PERMISSION_DENIED"


class TooLargeError(AsrError):
    code = "RESOURCE_EXHAUSTED"


class FieldError(InvalidArgumentError):
    """One field of a request is wrong, or asks for a feature that the models lack."""

    def __init__(self, field: str, problem: str, name: str = "invalid_value") -> None:
        super().__init__(f"{field:.100}: {problem}")
        self.field, self.name = field[:100], name  # `name` is OpenAI's error code


class ModelNotFoundError(FieldError):
    code = "NOT_FOUND"

    def __init__(self, asked: str, loaded: Iterable[str]) -> None:
        listed = ", ".join(loaded) or "none"
        super().__init__("model", f"{asked!r:.100} is not loaded; the server has {listed}", "model_not_found")
        self.reason = Reason.UNKNOWN_MODEL
