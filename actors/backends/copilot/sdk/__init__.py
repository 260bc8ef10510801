"""Downloads the runtime and imports the Copilot SDK. These modules depend on the SDK's version."""
