// Package compat holds the tests of what relbus looks like from outside: that it
// has the Azure SDK's surface, keeps the surface recorded in api/relbus.txt, and
// imports only what it should. It also generates the aliases in azservicebus/. It is a module of its own, so that the Azure SDK
// stays out of users' builds.
//
// The tests read the other module through the go command, which the test cache
// does not see: run them with -count=1.
package compat
