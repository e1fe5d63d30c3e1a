GOLANGCI_LINT ?= golangci-lint
PROMTOOL ?= promtool
# Most tests wait for the broker or the clock, so more run at once than there are cores. The timeout allows for a busy machine.
TESTFLAGS ?= -race -count=1 -parallel 5 -timeout 60m
SEED ?= 1
SDKS = javascript python java
VERSIONS ?= 4.2.5 3.13.7

MODULES = $(shell find . -name go.mod -not -path '*/testdata/*' -not -path '*/node_modules/*' -not -path './.*' -exec dirname {} \; | sort)

.PHONY: bench api test test-offline test-compat test-broker test-gateway test-sdks test-console test-alerts test-gocloud test-versions differential chaos lint

# test-broker comes last, as it ends by naming the tests that it had to skip.
## test: everything, with the race detector
test: test-offline test-compat test-gateway test-gocloud test-broker

## test-offline: the tests that need no broker
test-offline:
	go test $(TESTFLAGS) $$(go list ./... | grep -v '/integration_test$$')
	cd bench && go test -count=1 ./...

## test-compat: compare the public API with its record and with the Azure SDK's, and check the imports
test-compat:
	cd compat && go test -count=1 ./...

## api: add what is newly exported to api/relbus.txt, and generate the aliases in azservicebus/
api:
	cd compat && go test -count=1 -run 'TestAPIIsAsRecorded|TestAliasesAreCurrent' . -update

# Run in its own directory, go test shows output as it comes, and so which broker it found.
## test-broker: the tests on RabbitMQ, from RELBUS_TEST_URL, a container or a local install
test-broker:
	cd integration_test && go test $(TESTFLAGS)

## test-gateway: the gateway under Azure's Go SDK, in memory and on RabbitMQ
test-gateway:
	cd sdktest/gosdk && go test $(TESTFLAGS)

## test-sdks: the gateway under the SDKs of other languages, which it installs; needs Node.js, Python, a JDK and Maven
test-sdks:
	$(MAKE) -C sdktest $(SDKS)
	cd sdktest && RELBUS_SDKS="$(SDKS)" go test $(TESTFLAGS)

## test-console: the console in Chromium, and the lint of its scripts, which needs Node.js
test-console:
	$(MAKE) -C consoletest scripts
	cd consoletest && go test -count=1 -timeout 30m

## test-alerts: the alert rules, with Prometheus's promtool
test-alerts:
	$(PROMTOOL) check rules monitoring/alerts.yml
	$(PROMTOOL) test rules monitoring/alerts_test.yml

## test-gocloud: the Go CDK's Azure driver on the aliases, in memory and on RabbitMQ
test-gocloud:
	cd compat/gocloud && go test -count=1

## test-versions: the tests on each supported version of RabbitMQ
test-versions:
	for version in $(VERSIONS); do RELBUS_TEST_URL= RELBUS_TEST_VERSION=$$version $(MAKE) test-broker || exit; done

## differential: compare the routing core with RabbitMQ on 100,000 random publishes
differential:
	RELBUS_DIFFERENTIAL=100000 go test -count=1 -timeout 60m -v -run TestDifferential ./integration_test

## chaos: 150,000 messages through faults on private nodes, then an audit; SEED picks the faults' order
chaos:
	cd integration_test && RELBUS_CHAOS=$(SEED) RELBUS_TEST_STRICT=1 go test -count=1 -timeout 30m -v -run TestChaosInFull
	cd sdktest/gosdk && RELBUS_CHAOS=$(SEED) go test -count=1 -timeout 40m -v -run TestChaosKillsTheGateway

## bench: relbus beside the raw client and its peers; BENCHFLAGS=-h lists the flags
bench:
	@cd bench && go run . -chart "$(CURDIR)/bench/chart.svg" $(BENCHFLAGS)

## lint: golangci-lint v2, on every module
lint:
	for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run --config "$(CURDIR)/.golangci.yml" ./...) || exit; done
	$(GOLANGCI_LINT) run ./integration_test/testdata/released
