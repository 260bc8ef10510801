"""Push notifications: their configs, their persistent queue and their delivery."""
