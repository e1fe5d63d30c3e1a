version: "2"

run:
  timeout: 25m # It may share two cores with the tests.
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - makezero
    - misspell
    - nilnesserr
    - noctx
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        amqp-stays-behind-the-broker-interface:
          files:
            - "**/servicebus/**"
            - "**/deadletter/**"
            - "**/internal/core/**"
            - "**/internal/wire/**"
            - "!$test"
          deny:
            - pkg: github.com/rabbitmq/amqp091-go
              desc: go through internal/broker, so that it works offline too
        containers-stay-in-tests:
          files:
            - "!**/internal/testenv/container/**"
          deny:
            - pkg: github.com/testcontainers
              desc: go through internal/testenv/container, so that users never compile it
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
  exclusions:
    rules:
      - path: _test\.go
        linters: [noctx]
      - path: (_test\.go|^examples/)
        linters: [errcheck]
        text: "Close` is not checked"

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/relbus/relbus]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
