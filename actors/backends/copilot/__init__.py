"""The backend that runs turns on the GitHub Copilot runtime."""
