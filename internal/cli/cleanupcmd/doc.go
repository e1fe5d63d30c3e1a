// Package cleanupcmd has the commands that delete messages and entities: purge and prune. Both show their plan and ask first.
package cleanupcmd
