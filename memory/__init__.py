"""Keeps what happened."""
