"""Reading logs of a real system from CSV and .npz files."""

from jaxrl_suite.ensemble.files.columns import Columns

__all__ = ["Columns"]
