# One environment for each requirements/<setup>.txt. `make test-frameworks-strands` runs a single setup.
# The frameworks need Python 3.11 or later.
FRAMEWORKS := tests/integration/frameworks
ENVIRONMENTS := .venv/frameworks
REQUIREMENTS = cat $<
SETUPS := $(basename $(notdir $(wildcard $(FRAMEWORKS)/requirements/*.txt)))

.PHONY: test-frameworks lock-frameworks $(SETUPS:%=test-frameworks-%)

# Two at a time: the tools mostly sleep.
test-frameworks: | $(UV)
	@$(MAKE) --no-print-directory --keep-going --jobs=2 $(SETUPS:%=test-frameworks-%)

$(SETUPS:%=test-frameworks-%): test-frameworks-%: $(ENVIRONMENTS)/%/ready
	@$(ENVIRONMENTS)/$*/bin/pytest $(FRAMEWORKS) --setup=$* > $(ENVIRONMENTS)/$*/log 2>&1 \
		&& echo "$*: $$(grep ' passed' $(ENVIRONMENTS)/$*/log)" || { cat $(ENVIRONMENTS)/$*/log; exit 1; }

$(ENVIRONMENTS)/%/ready: $(FRAMEWORKS)/requirements/%.txt pyproject.toml | $(UV)
	@$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" $(@D)
	@$(REQUIREMENTS) | $(UV) pip install --quiet --python $(@D) --editable '.[cel]' --group test --requirement -
	@touch $@

# The same suites on the newest release of each framework, in environments that are made anew. The locked release is the
# floor, or the resolver would go back to an old framework in order to take the newest SDK.
.PHONY: test-newest-frameworks
test-newest-frameworks: | $(UV)
	rm -rf .venv/newest-frameworks
	@$(MAKE) --no-print-directory test-frameworks ENVIRONMENTS=.venv/newest-frameworks \
		'REQUIREMENTS=sed "s/==/>=/" $$(<:.txt=.in)'

# After a change to a requirements/<setup>.in.
lock-frameworks: | $(UV)
	for setup in $(SETUPS:%=$(FRAMEWORKS)/requirements/%); do \
		$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate $$setup.in -o $$setup.txt || exit; \
	done
