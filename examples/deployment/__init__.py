"""Three agents, each in its own process. Run them with: python -m examples.deployment"""
