"""Where copies of a log's rows go: the console, TensorBoard and W&B.

progress.csv is the record. These follow it, catch up from it, and may fail without harm.
"""
