"""A saved run: opening, evaluating, recording and filming it. This knows no algorithm."""
