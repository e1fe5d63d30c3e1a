# Lints and type-checks the console's scripts. They are served as they are written, so there is nothing to build.

.PHONY: scripts

scripts: node_modules/.package-lock.json
	cd ../internal/console && ../../consoletest/node_modules/.bin/eslint --config ../../consoletest/eslint.config.js --max-warnings 0 .
	npm exec --no -- tsc

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --loglevel=error
