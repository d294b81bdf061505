# The HTML report and the receiver's pages in Chromium. Without one on PATH, this installs Debian's, which needs root.
BROWSER_ENV := .venv/browser

.PHONY: test-browser report-picture browser

test-browser: browser
	$(BROWSER_ENV)/bin/pytest tests/integration/browser

report-picture: browser
	$(BROWSER_ENV)/bin/python -m tests.integration.browser.picture docs/images

browser: $(BROWSER_ENV)/ready
	@command -v chromium >/dev/null || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium >/dev/null; }

$(BROWSER_ENV)/ready: pyproject.toml tests/integration/browser/suite.mk | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[cli]' --group test playwright
	@touch $@
