"""The one recorder, and what tells it when to film."""
