// Package migrate works on whole topologies: it checks, plans, applies, verifies, exports and draws
// them, and follows a message through them.
//
// Only [Plan.Apply], and [Verify] when told to repair, change the broker. [Export], [Graph] and [Explain]
// work on the topology that they are given, with no broker, or on the broker's if that is nil.
package migrate
