"""The command line."""

from hushcount.cli.app import main

__all__ = ["main"]
