"""The public classes and functions: argument checks and docstrings."""
