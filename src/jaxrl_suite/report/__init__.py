"""Reading logs, summarising them with intervals, and drawing the result."""
