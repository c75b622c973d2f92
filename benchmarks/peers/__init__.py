"""Minimal bots that do the same job on other libraries. They run in an environment of their own."""
