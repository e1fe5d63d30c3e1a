# Installs each language's pinned SDK, and lints and type-checks its suite. "make test-sdks" in the root runs this first.

.PHONY: javascript python java

javascript: javascript/node_modules/.package-lock.json
	cd javascript && npm exec --no -- biome ci --error-on-warnings && npm exec --no -- tsc

javascript/node_modules/.package-lock.json: javascript/package-lock.json
	cd javascript && npm ci --ignore-scripts --loglevel=error

python: python/.venv/installed
	cd python && .venv/bin/ruff check && .venv/bin/ruff format --check && .venv/bin/mypy

python/.venv/installed: python/requirements.txt
	cd python && python3 -m venv --clear .venv && .venv/bin/pip install --quiet --no-compile --requirement requirements.txt
	touch $@

java: java/target/built

java/target/built: java/pom.xml $(wildcard java/src/test/java/relbus/*.java)
	rm -rf java/target
	cd java && mvn --batch-mode --no-transfer-progress --quiet
	touch $@
