"""Stands in for PlatformIO's tool-scons package, and runs the SCons that pip installed."""

from SCons.Script.Main import main

main()
