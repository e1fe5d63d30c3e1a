// Package messagecmd has the commands that send and read messages: send, receive and peek.
package messagecmd
