// Package consoletest drives the console in Chromium, offline and on RabbitMQ. It is a module of its own, so that the
// library's tests need nothing but Go.
package consoletest
