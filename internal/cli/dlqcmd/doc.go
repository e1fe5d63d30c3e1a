// Package dlqcmd has the dlq command, whose subcommands list, show, redrive, edit, export, import and purge dead letters.
package dlqcmd
