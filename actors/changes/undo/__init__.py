"""Restores earlier file versions, and tracks what has been undone."""
