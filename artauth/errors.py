"""Exceptions for invalid input. Storage failures are raised as `OSError`."""


class InputError(ValueError):
    """An argument or input is invalid. The message names the input, the cause and the fix."""


class UnreadableImageError(InputError):
    """One file cannot be used as an image. A batch job records it as skipped and continues."""


class TooLargeError(UnreadableImageError):
    """An image exceeds a documented limit."""


class MissingScaleError(UnreadableImageError):
    """An image's physical scale is required but not specified. It is never estimated."""


class CorruptArtifactError(InputError):
    """A model or a registry is missing or corrupt. The service reports this as a server error."""


class NotFoundError(InputError):
    """A requested record, such as a reference, a check or a job, does not exist."""


class ConflictError(InputError):
    """A request is valid, but not in the current state of the record that it names."""


class BusyError(ConflictError):
    """Another process holds a lease, so the same request may succeed later."""


class NoSuchWorkError(NotFoundError):
    """A registry has no work with the requested id."""


class WithdrawnError(ConflictError):
    """A work is withdrawn, and must be restored before it can be used."""


class UntrainableDatasetError(InputError):
    """A collection has fewer than two usable classes, or is too large for the driver's memory."""
