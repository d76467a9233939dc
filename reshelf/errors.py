"""The exceptions that a user can act on. Each message is one line and names the cause."""


class ReshelfError(Exception):
    """The base class of Reshelf's exceptions. Raised directly when the server fails to start or a cluster fails."""


class InputError(ReshelfError, ValueError):
    """Raised when an event, item, file, argument or setting is invalid."""


class ComponentNotFoundError(InputError):
    """Raised when a pipeline, source, reranker or feature group is unknown, or its plug-in cannot be imported."""


class ForbiddenError(InputError):
    """Raised when a search proxy request could reach an index or document that the proxy is not configured to serve."""


class StoreError(ReshelfError):
    """Raised when the shop's log, models or other files cannot be read or written, or its journal is stale."""


class BusyError(StoreError):
    """Raised by a non-blocking operation when another thread or process holds the lock that it needs."""


class UnreachableError(StoreError):
    """Raised when the Redis server of the journal does not respond, or this process's lease on a lock has expired."""


class ForkError(ReshelfError):
    """Raised when a forked process uses an inherited `Shop`, or opens one after its parent used a shop or Polars."""


class NotTrainedError(ReshelfError):
    """Raised when a pipeline has no model, or cannot train one: data or PyTorch is missing, or training diverged."""


class ModelPinnedError(ReshelfError):
    """Raised when scheduled training would replace a model that a rollback has pinned. `reshelf train` unpins it."""


class EngineError(ReshelfError):
    """Raised when the search engine is unreachable, rejects a request or returns an unusable response."""


class EngineTimeoutError(EngineError):
    """Raised when the search engine does not respond within the timeout."""
