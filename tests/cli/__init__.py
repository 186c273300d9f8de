"""Tests of the `cuota` command."""
