"""The public functions. Each joins runs, trainers and formats, and the command line calls it."""
