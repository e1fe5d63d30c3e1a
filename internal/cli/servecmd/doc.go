// Package servecmd has the commands of the gateway: serve, and key.
package servecmd
