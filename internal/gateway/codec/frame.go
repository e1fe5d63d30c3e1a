package codec

import (
	"encoding/binary"
	"io"
)

// The protocol headers, with which each side begins a layer.
const (
	HeaderAMQP = "AMQP\x00\x01\x00\x00"
	HeaderSASL = "AMQP\x03\x01\x00\x00"
)

const frameHeaderSize = 8

// Frame is one unit of a connection.
type Frame struct {
	IsSASL  bool
	Channel uint16
	// Body is nil in a heartbeat.
	Body Composite
	// Payload follows a [Transfer].
	Payload []byte
}

// ReadFrame reads a frame of up to maxSize bytes. If the frame is at fault, the error is an [*Error].
func ReadFrame(r io.Reader, maxSize uint32) (Frame, error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Frame{}, err
	}
	size, offset := binary.BigEndian.Uint32(header[:]), 4*uint32(header[4])
	switch {
	case size > maxSize:
		return Frame{}, Errorf(FramingError, "a frame has %d bytes, over the limit of %d: split the message into several", size, maxSize)
	case offset < frameHeaderSize || offset > size || header[5] > 1:
		return Frame{}, Errorf(FramingError, "% x is not the header of an AMQP 1.0 frame", string(header[:]))
	}
	data := make([]byte, size-frameHeaderSize)
	if _, err := io.ReadFull(r, data); err != nil {
		return Frame{}, err
	}
	frame := Frame{IsSASL: header[5] == 1, Channel: binary.BigEndian.Uint16(header[6:])}
	if offset == size {
		return frame, nil
	}
	d := newDecoder(data[offset-frameHeaderSize:], MaxFrameValues)
	if value := d.value(); d.err == nil {
		frame.Payload = d.data
		frame.Body, d.err = CompositeOf(value)
	}
	if d.err != nil {
		return Frame{}, Errorf(DecodeError, "a frame cannot be read: %v", d.err)
	}
	return frame, nil
}

// AppendFrame adds a frame's encoding to b.
func AppendFrame(b []byte, f Frame) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0, frameHeaderSize/4, 0, byte(f.Channel>>8), byte(f.Channel))
	if f.IsSASL {
		b[start+5] = 1
	}
	if f.Body != nil {
		b = append(appendComposite(b, f.Body), f.Payload...)
	}
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start))
	return b
}
