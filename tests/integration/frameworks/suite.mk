# One environment for each requirements/<setup>.txt. `make test-frameworks-strands` runs a single setup.
# The frameworks need Python 3.11 or later.
FRAMEWORKS := tests/integration/frameworks
SETUPS := $(basename $(notdir $(wildcard $(FRAMEWORKS)/requirements/*.txt)))

.PHONY: test-frameworks lock-frameworks $(SETUPS:%=test-frameworks-%)

# Two at a time: the tools mostly sleep.
test-frameworks: | $(UV)
	@$(MAKE) --no-print-directory --keep-going --jobs=2 $(SETUPS:%=test-frameworks-%)

$(SETUPS:%=test-frameworks-%): test-frameworks-%: .venv/frameworks/%/ready
	@.venv/frameworks/$*/bin/pytest $(FRAMEWORKS) --setup=$* > .venv/frameworks/$*/log 2>&1 \
		&& echo "$*: $$(tail -n 1 .venv/frameworks/$*/log)" || { cat .venv/frameworks/$*/log; exit 1; }

.venv/frameworks/%/ready: $(FRAMEWORKS)/requirements/%.txt pyproject.toml | $(UV)
	@$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" $(@D)
	@$(UV) pip install --quiet --python $(@D) --editable '.[cel]' --group test --requirement $<
	@touch $@

# After a change to a requirements/<setup>.in.
lock-frameworks: | $(UV)
	for setup in $(SETUPS:%=$(FRAMEWORKS)/requirements/%); do \
		$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate $$setup.in -o $$setup.txt || exit; \
	done
