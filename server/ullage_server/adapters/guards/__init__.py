"""The scanners behind the guards."""
