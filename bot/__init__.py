"""Talks to people and models."""
