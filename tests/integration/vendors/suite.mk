# install() under each vendor's own set-up. Everything that they send goes to a sink on loopback.
VENDORS := tests/integration/vendors

.PHONY: test-vendors lock-vendors

test-vendors: .venv/vendors/ready
	.venv/vendors/bin/pytest $(VENDORS)

.venv/vendors/ready: $(VENDORS)/requirements.txt pyproject.toml | $(UV)
	@$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" $(@D)
	@$(UV) pip install --quiet --python $(@D) --editable . --group test --requirement $<
	@touch $@

# After a change to requirements.in.
lock-vendors: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(VENDORS)/requirements.in -o $(VENDORS)/requirements.txt
