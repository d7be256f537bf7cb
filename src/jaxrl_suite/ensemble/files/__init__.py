"""Reading logs of a real system from CSV and .npz files."""

from jaxrl_suite.ensemble.files.columns import Columns
from jaxrl_suite.ensemble.files.reader import read_log

__all__ = ["Columns", "read_log"]
