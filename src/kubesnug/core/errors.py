"""Failures that the user can fix. The command line prints their message, without a traceback."""


class KubesnugError(Exception):
    pass


class InputError(KubesnugError):
    """A file or an option is wrong."""

    def __init__(self, source: object, cause: str, place: str = "") -> None:
        super().__init__(f"{source}, {place}: {cause}" if place else f"{source}: {cause}")


class ServiceError(KubesnugError):
    """Kubernetes or Prometheus cannot be reached, refuses, or answers with something unusable."""
