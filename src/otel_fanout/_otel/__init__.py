"""Follows the spans of a running application, and writes verdicts as telemetry."""
