"""Webhooks: their configs, where they may point, and their delivery."""
