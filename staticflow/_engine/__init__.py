"""The one engine behind every API. Internal; docs/architecture.md describes its layers."""
