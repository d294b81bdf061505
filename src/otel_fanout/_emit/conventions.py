"""Names from OpenTelemetry's GenAI conventions. Their package keeps them private, so a test holds these to it."""

EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_LABEL = "gen_ai.evaluation.score.label"
EVALUATION_SCORE = "gen_ai.evaluation.score.value"
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"

EVALUATION = "fanout.completion"
"""What this library calls its evaluation."""
