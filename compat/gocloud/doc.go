// Package gocloud tests the Go CDK's Azure Service Bus driver, unmodified, on relbus. It is a module
// of its own, in which the Azure SDK is replaced by the aliases, as it is in a user's.
package gocloud
