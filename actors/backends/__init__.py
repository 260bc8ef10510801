"""Backends turn a prompt into events. Queueing, storage and policy are in the layers above."""
