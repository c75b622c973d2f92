"""A local stand-in for Slack, a sample shop and a scripted model. Production never imports this."""
