"""An HTTP proxy on loopback that fits the requests of an agent written in any language."""
