package names

import "github.com/relbus/relbus/naming"

// RoleMailbox is the role of the queues by which the clients of an entity with sessions reach each other, and of their exchange.
const RoleMailbox naming.Role = "mailbox"

// ParkedQueue holds the messages of sessions that have been set aside from an entity's own queue.
func ParkedQueue(queue string) string { return Helper(naming.RoleSession, "", queue) }

// StateQueue holds the states of the sessions of the entity whose own queue is given.
func StateQueue(queue string) string { return Helper(naming.RoleState, "", queue) }

// KeeperLock is held by the client that keeps an entity's sessions.
func KeeperLock(queue string) string { return Helper(naming.RoleLock, "keeper", queue) }

// Roster has a consumer for each client that uses an entity's sessions. It is a lasting queue under the
// name of the lock that the first release takes to begin a session, which keeps that release from doing so.
func Roster(queue string) string { return Helper(naming.RoleLock, "", queue) }

// Mailbox is one client's queue, or with an empty client the exchange that leads to them all.
func Mailbox(queue, client string) string { return Helper(RoleMailbox, client, queue) }
