"""The GitHub tokens with which the Copilot runtime can sign in."""

TOKEN_VARIABLE = "COPILOT_GITHUB_TOKEN"
"""Of the token variables, this is the one that the runtime removes from its children's environment."""
CLASSIC_TOKEN_PREFIX = "ghp_"
TOKEN_HINT = (
    "Copilot needs a fine-grained token (github_pat_) of your personal account with the Copilot Requests permission. "
    "A classic token (ghp_) does not work."
)
