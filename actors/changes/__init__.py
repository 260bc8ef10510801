"""Records what each task changes in a directory, and reverts it on request."""
