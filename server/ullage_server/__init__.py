"""The ullage daemon. docs/code-map.md describes the layers."""
