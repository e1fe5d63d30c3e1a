// Package watchcmd has the commands that report on a running broker and change nothing: status and doctor.
package watchcmd
