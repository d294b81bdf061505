# Hand-written loops on the real `openai` and `anthropic` clients, and deepagents, which needs Python 3.11 or later.
LOOPS := tests/integration/loops
LOOPS_ENV := .venv/loops
LOOPS_REQUIREMENTS := $(LOOPS)/requirements.txt

.PHONY: test-loops test-newest-loops lock-loops

test-loops: $(LOOPS_ENV)/ready
	$(LOOPS_ENV)/bin/pytest $(LOOPS) --numprocesses=2 --dist=loadfile

$(LOOPS_ENV)/ready: $(LOOPS_REQUIREMENTS) pyproject.toml | $(UV)
	@$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" $(@D)
	@$(UV) pip install --quiet --compile-bytecode --python $(@D) --editable '.[cli]' --group test --requirement $<
	@touch $@

test-newest-frameworks: test-newest-loops
test-newest-loops: | $(UV)
	rm -rf .venv/newest-loops
	@$(MAKE) --no-print-directory test-loops LOOPS_ENV=.venv/newest-loops LOOPS_REQUIREMENTS=$(LOOPS)/requirements.in

# After a change to requirements.in.
lock-loops: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(LOOPS)/requirements.in -o $(LOOPS)/requirements.txt
