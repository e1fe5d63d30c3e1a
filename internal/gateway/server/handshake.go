package server

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// maxSASLFrameSize leaves room for a long password.
const maxSASLFrameSize = 4 << 10

var mechanisms = []codec.Symbol{"MSSBCBS", "PLAIN", "ANONYMOUS", "EXTERNAL"}

// ErrHandshake is the end of a connection that speaks another protocol, or whose login is refused.
var ErrHandshake = errors.New("the handshake has failed")

// handshake exchanges the protocol headers, with SASL in between if the peer asks for it.
func handshake(r io.Reader, send func([]byte), handler Handler) error {
	header, err := readHeader(r)
	if header == codec.HeaderSASL {
		send([]byte(codec.HeaderSASL))
		if err := negotiate(r, send, handler); err != nil {
			return err
		}
		// JavaScript's client fails if our header comes before it has sent its own.
		header, err = readHeader(r)
	}
	if err != nil {
		return err
	}
	send([]byte(codec.HeaderAMQP))
	if header != codec.HeaderAMQP {
		return fmt.Errorf("%w: the peer began with %q, and this is AMQP 1.0: a RabbitMQ client connects to the broker itself", ErrHandshake, header)
	}
	return nil
}

func readHeader(r io.Reader) (string, error) {
	header := make([]byte, len(codec.HeaderAMQP))
	_, err := io.ReadFull(r, header)
	return string(header), err
}

func negotiate(r io.Reader, send func([]byte), handler Handler) error {
	send(codec.AppendFrame(nil, codec.Frame{IsSASL: true, Body: &codec.SASLMechanisms{Mechanisms: codec.ArrayOf(mechanisms)}}))
	frame, err := codec.ReadFrame(r, maxSASLFrameSize)
	if err != nil {
		return err
	}
	outcome := &codec.SASLOutcome{}
	if err = login(frame.Body, handler); err != nil {
		outcome.Code, err = 1, fmt.Errorf("%w: %s", ErrHandshake, err.Error())
	}
	send(codec.AppendFrame(nil, codec.Frame{IsSASL: true, Body: outcome}))
	return err
}

func login(body codec.Composite, handler Handler) error {
	init, ok := body.(*codec.SASLInit)
	if !ok || !slices.Contains(mechanisms, init.Mechanism) {
		return fmt.Errorf("the peer chose none of the SASL mechanisms %v", mechanisms)
	}
	if init.Mechanism != "PLAIN" {
		return nil
	}
	parts := strings.SplitN(string(init.Response), "\x00", 3)
	if len(parts) != 3 {
		return errors.New("the peer's SASL PLAIN has no name and password")
	}
	return handler.Login(parts[1], parts[2])
}
