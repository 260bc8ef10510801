"""Full-text search of a workspace, with no model."""
