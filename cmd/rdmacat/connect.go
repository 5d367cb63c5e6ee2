package main

import (
	"context"
	"errors"
	"log"
	"net"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/rdmanet"
)

func (o *options) logVerbose(format string, args ...any) {
	if o.verbose {
		log.Printf(format, args...)
	}
}

// config lets the library speak under -v: it alone knows why auto listens only on TCP.
// Without a Logger the library follows RDMANET, which is right under --log, or if that asks for more.
func (o *options) config() rdmanet.Config {
	config := rdmanet.Config{RemoteMemory: o.remoteMemory}
	s, _ := settings.FromEnv() // if that fails, so will the dial or listen
	if !o.verbose || o.ownLog || s.Log != nil && s.Log.Enabled(zap.DebugLevel) {
		return config
	}
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{NameKey: "name", MessageKey: "message", ConsoleSeparator: ": ",
		EncodeDuration: zapcore.StringDurationEncoder})
	config.Logger = zap.New(zapcore.NewCore(encoder, zapcore.AddSync(stderr), zap.InfoLevel)).Named("rdmacat")
	return config
}

func dial(ctx context.Context, o *options, to address) (*peer, error) {
	c, err := dialConn(ctx, o, to)
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	p := newPeer(c)
	o.logVerbose("connected to %v", p)
	return p, nil
}

func dialConn(ctx context.Context, o *options, to address) (net.Conn, error) {
	if to.isUnix() {
		return dialUnix(ctx, to.hostport, o.idle)
	}
	d := rdmanet.Dialer{Timeout: o.idle, Config: o.config()}
	if o.source != "" {
		local, err := net.ResolveTCPAddr("tcp"+to.family(), o.source)
		if err != nil {
			return nil, err
		}
		d.LocalAddr = local
	}
	return d.DialContext(ctx, to.network, to.hostport)
}

// A listener accepts the peers that --allow admits.
type listener struct {
	net.Listener
	*options
}

// listen returns a listener that closes when ctx ends.
func listen(ctx context.Context, o *options) (_ *listener, err error) {
	var l net.Listener
	if o.address.isUnix() {
		l, err = listenUnix(o.address.hostport)
	} else {
		config := rdmanet.ListenConfig{Config: o.config()}
		l, err = config.Listen(ctx, o.address.network, o.address.hostport)
	}
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	context.AfterFunc(ctx, func() { l.Close() })
	if o.verbose || o.announce {
		log.Printf("listening on %s://%s", o.address.network, l.Addr())
	}
	return &listener{l, o}, nil
}

func (l *listener) accept(ctx context.Context) (*peer, error) {
	for {
		c, err := l.Accept()
		if sockets.IsShortage(err) {
			log.Print(err) // relays that end will free descriptors and memory
			time.Sleep(250 * time.Millisecond)
			continue
		}
		if err != nil {
			return nil, causeOr(ctx, err)
		}
		p := newPeer(c)
		if l.address.isUnix() || admits(l.allow, c.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()) {
			l.logVerbose("connection from %v", p)
			return p, nil
		}
		log.Printf("refused %v, which --allow does not admit", p)
		p.reset()
	}
}

func admits(allow []netip.Prefix, addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return len(allow) == 0 || slices.ContainsFunc(allow, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// serve handles one connection, or with -k one after another.
func serve(ctx context.Context, o *options, h handler) error {
	l, err := listen(ctx, o)
	if err != nil {
		return err
	}
	defer l.Close()
	for {
		p, err := l.accept(ctx)
		switch {
		case o.keep && errors.Is(err, errSignal):
			return nil // the only way to end -k, and no transfer was cut short
		case err != nil:
			return err
		case !o.keep:
			l.Close() // a second dialer is refused, not left waiting
			return p.handle(ctx, o.idle, h)
		}
		err = p.handle(ctx, o.idle, h)
		if errors.Is(err, errSignal) || errors.As(err, new(stdioError)) {
			return err
		}
		if err != nil {
			log.Printf("%v: %v", p, err)
		}
	}
}
