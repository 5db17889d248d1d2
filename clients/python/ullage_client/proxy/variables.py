"""The variables with which agents are told how to reach the network."""

import re

# Matches a name in lower case.
PROXY = "(https?|all)_proxy"
# Files of authorities to trust beside the system's: for Node and Bun, Codex, requests and curl.
AUTHORITIES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
CLIENT_CERTIFICATE = ("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE")


def is_for_network(name: str) -> bool:
    is_for_proxy = re.fullmatch(f"{PROXY}|no_proxy", name.lower()) is not None
    return is_for_proxy or name in (*AUTHORITIES, *CLIENT_CERTIFICATE, "SSL_CERT_FILE", "SSL_CERT_DIR")
