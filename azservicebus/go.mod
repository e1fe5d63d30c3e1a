// This module stands in for the Azure SDK's by a replace line: see docs/migration.md.
//
// It declares the SDK's path, so that it can be fetched from any host. It requires no version of relbus, since
// a commit cannot name itself and any other would be out of date: "go mod tidy" gives the user the latest.
// Within this repository, go.work supplies relbus.
module github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus

go 1.26.0
