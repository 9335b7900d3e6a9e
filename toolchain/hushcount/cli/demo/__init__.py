"""The whole story once: train, run on two emulated boards, report privately, and estimate."""

from hushcount.cli.demo.command import command

__all__ = ["command"]
