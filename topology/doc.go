// Package topology reads topics, subscriptions and queues from a file, and
// writes them to one. It needs no broker.
//
// It tells Bicep and Terraform by their names. By their content it tells relbus's
// own YAML and JSON, the Service Bus emulator's Config.json, ARM templates,
// Terraform's states and plans, and RabbitMQ's definitions.json.
//
// Reading also checks: an [Error] lists every fault with its place in
// the file, and [File.Warnings] says what will behave differently on RabbitMQ.
//
// docs/topology-files.md is the reference.
package topology
