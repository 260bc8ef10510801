"""Evaluates yakd beside the bare Copilot SDK with a real model. docs/evaluation.md describes the method."""
