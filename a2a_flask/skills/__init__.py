"""Skills and forms: what an author's schemas take, give and publish."""
