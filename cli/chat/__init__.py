"""The interactive chat, which follows each message's task as `yakctl run` does."""
