// Package sdktest runs the suites in javascript, python and java against "relbus serve". See README.md.
package sdktest
