.PHONY: test-packaging

test-packaging: .venv/main/ready
	UV=$(abspath $(UV)) $(BIN)/pytest tests/integration/packaging
