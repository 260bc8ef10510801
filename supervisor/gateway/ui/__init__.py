"""The dashboard at `/ui`: its static files, its event stream and the commands that it may send."""
