"""Recall, false alarms and speed, beside two peers: `python -m tests.benchmarks.guards`. Needs the `peers` extra."""

import os
import sysconfig
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from detect_secrets import SecretsCollection
from detect_secrets.settings import default_settings
from kingfisher_sdk import Scanner

from tests.benchmarks.credentials import samples
from ullage_server.config import ConfigFile
from ullage_server.runtime.usecases.guards import Checker

WORST_CASES = {
    "one letter": "a",
    "spaces": " ",
    "digits and spaces": "4111 ",
    "phone numbers": "+1 415 555 ",
    "at signs": "a@a.",
    "backslashes": "\\",
    "escapes": "\\n",
    "keywords": "token=secret:",
    "key prefixes": "sk-AKIAghp_eyJ.",
    "key headers": f"-----BEGIN {'PRIVATE'} KEY-----\n",
    "addresses": "a://b:",
    "joiners": "a\u200d ",
    "override words": "ignore all the ",
    "IBAN starts": "DE89 ",
}


def scanners(folder):
    """Each gives the number of secrets that it finds in a text."""
    checker, kingfisher = Checker(ConfigFile(folder / "config.toml").preferences()), Scanner()

    def detect_secrets(text):
        (folder / "text.py").write_text(text, encoding="utf-8")
        found = SecretsCollection()
        found.scan_file(str(folder / "text.py"))
        return len(list(found))

    return {
        "ullage, all four guards": lambda text: sum(f.guard == "secrets" for f in checker.findings(text, "toolResult")),
        "Kingfisher alone": lambda text: sum(finding.visible for finding in kingfisher.scan(text)),
        "detect-secrets": detect_secrets,
    }


def timed(scan, texts):
    start = time.process_time()
    return sum(map(scan, texts)), time.process_time() - start


def main():
    library = Path(sysconfig.get_path("stdlib"))
    texts = [
        path.read_text("utf-8", "replace")
        for path in sorted(library.rglob("*.py"))
        if "site-packages" not in path.parts
    ]
    megabytes, cases = sum(len(text.encode()) for text in texts) / 1e6, list(samples(seed=2026, rounds=5))
    with tempfile.TemporaryDirectory() as folder, default_settings():
        os.environ["ULLAGE_HOME"] = folder
        all_scanners = scanners(Path(folder))
        settings = list(dict.fromkeys(setting for _, setting, _, _ in cases))
        print(f"{len(cases)} samples; {megabytes:.1f} MB in {len(texts)} files of the standard library.\n")
        print(f"| | {' | '.join(settings)} | All | False alarms | MB/s |\n|{'---|' * (len(settings) + 4)}")
        for name, scan in all_scanners.items():
            hits = defaultdict(list)
            for _, setting, text, _ in cases:
                hits[setting].append(scan(text) > 0)
            alarms, seconds = timed(scan, texts)
            shares = [sum(flags) / len(flags) for flags in hits.values()]
            recall = " | ".join(f"{share:.0%}" for share in [*shares, sum(shares) / len(shares)])
            print(f"| {name} | {recall} | {alarms} | {megabytes / seconds:.2f} |", flush=True)
        print("\n| Worst case | 1 MB | 10 MB |\n|---|---|---|")
        for name, unit in WORST_CASES.items():
            runs = [
                timed(all_scanners["ullage, all four guards"], [unit * (size // len(unit))]) for size in (10**6, 10**7)
            ]
            print(f"| {name} | {' | '.join(f'{seconds:.1f} s' for _, seconds in runs)} |", flush=True)


if __name__ == "__main__":
    main()
