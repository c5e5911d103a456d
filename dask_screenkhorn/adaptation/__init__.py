"""Domain adaptation by transport, as scikit-learn estimators with the conventions of `ot.da`.

They need scikit-learn: the `sklearn` extra.
"""

from .estimators import ScreenkhornTransport, SinkhornTransport, UnbalancedSinkhornTransport

__all__ = ["ScreenkhornTransport", "SinkhornTransport", "UnbalancedSinkhornTransport"]
