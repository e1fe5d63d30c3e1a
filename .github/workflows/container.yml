name: container

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  servicebustest:
    name: servicebustest on RabbitMQ ${{ matrix.rabbitmq }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        rabbitmq: ["4.3.5", "4.2.10", "4.2.6", "4.2.5", "3.13.7"]
    env:
      SERVICEBUSTEST_BROKER: container
      SERVICEBUSTEST_IMAGE: rabbitmq:${{ matrix.rabbitmq }}-management
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: go test -race -count=1 -v ./servicebus/servicebustest/container ./examples/subscribertest

  broker:
    name: broker suite on RabbitMQ ${{ matrix.rabbitmq }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        rabbitmq: ["4.3.5", "4.2.10", "4.2.6", "4.2.5", "3.13.7"]
    env:
      # The suite starts rabbitmq:<version>-management itself. Tests that need
      # a private node are skipped, since the runner has no local RabbitMQ.
      RELBUS_TEST_VERSION: ${{ matrix.rabbitmq }}
      TESTFLAGS: -race -count=1 -timeout 35m
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests build the released commit.
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: make test-broker

  windows:
    name: build for Windows
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: GOOS=windows go build ./...
