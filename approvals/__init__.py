"""Decides what may run."""
