package localmqtt

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/edgegw/edgegw/session"
)

// lastWords is how long the end of a connection waits for what is still unsent.
const lastWords = 2 * time.Second

// outlet is a connection's way out. None of its methods blocks, and it has a
// goroutine only while there is something to write.
type outlet struct {
	server *Server
	socket net.Conn
	stream net.Conn // the socket, or TLS over it
	closed chan struct{}

	mu      sync.Mutex
	queue   []byte
	unsent  int // the queue, and the write in progress
	writing bool
	ending  bool
}

// send takes over data.
func (o *outlet) send(data []byte) { o.put(data, false) }

// finish sends data and closes the connection.
func (o *outlet) finish(data []byte) { o.put(data, true) }

// abort closes the connection now.
func (o *outlet) abort() {
	o.socket.Close()
	o.finish(nil)
}

func (o *outlet) put(data []byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ending || len(data) == 0 && !last {
		return
	}
	if o.queue == nil {
		o.queue = data
	} else {
		o.queue = append(o.queue, data...)
	}
	o.unsent += len(data)
	o.server.unsent.Add(int64(len(data)))
	if o.ending = last; last {
		_ = o.socket.SetWriteDeadline(time.Now().Add(lastWords))
	}
	if !o.writing {
		o.writing = true
		go o.write()
	}
}

func (o *outlet) write() {
	for {
		o.mu.Lock()
		data, ending := o.queue, o.ending
		o.queue, o.writing = nil, len(data) > 0
		if !ending {
			_ = o.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
		}
		o.mu.Unlock()
		if len(data) == 0 {
			if ending {
				o.stream.Close()
				close(o.closed)
			}
			return
		}
		// After any other error the reader meets the end too, once it has taken
		// what the client sent before it left.
		if _, err := o.stream.Write(data); errors.Is(err, os.ErrDeadlineExceeded) {
			o.socket.Close()
		}
		o.mu.Lock()
		o.unsent -= len(data)
		o.mu.Unlock()
		o.server.unsent.Add(-int64(len(data)))
		if o.server.blocked.Swap(false) {
			o.server.submit(func(*session.Tx) {})
		}
	}
}

func (o *outlet) backlog() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unsent
}

// backedUp reports whether answers have piled up. Messages cannot cause that: they
// stop at maxUnsent, but for one that is large.
func (o *outlet) backedUp() bool {
	return o.backlog() > 2*maxUnsent+o.server.opts.Load().MaxPacketSize+smallPacket
}
