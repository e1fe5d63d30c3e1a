// Package dlqcmd has the dlq command, whose subcommands list, show, redrive, export, import and purge dead letters.
package dlqcmd
