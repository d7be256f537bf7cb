"""The files of the PAC-Vision-Planning code."""
