"""The warnings and the one exception that the package defines."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached `tol`. `Solution.status` says why."""


class AccuracyWarning(UserWarning):
    """A result is further from a converged plan than its user may expect."""


class OutputExistsError(FileExistsError, ValueError):
    """Writing would replace something that is already there."""
