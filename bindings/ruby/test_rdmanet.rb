# frozen_string_literal: true

# Tests rdmanet.rb. The arguments are the address of an echo server, and one to listen on.
ECHO, LISTEN = ARGV.shift(2)

require "minitest/autorun"
require "openssl"
require "stringio"
require "tempfile"
require "timeout"
require_relative "rdmanet"

# The least that Fiber.set_scheduler accepts. It runs fibers that wait for one IO each.
class Scheduler
  def initialize = @waiting = {}
  def fiber(&block) = Fiber.new(&block).tap(&:resume)
  def block(*) = raise(NotImplementedError)
  alias unblock block
  alias kernel_sleep block

  def io_wait(io, events, _timeout)
    @waiting[Fiber.current] = events == IO::READABLE ? [[io], []] : [[], [io]]
    Fiber.yield
    events
  end

  def close
    until @waiting.empty?
      ready = IO.select(*@waiting.values.transpose.map(&:flatten)).flatten
      @waiting.select { |_, ios| ready.intersect?(ios.flatten) }.each_key { |fiber| @waiting.delete(fiber) && fiber.resume }
    end
  end
end

class SocketTest < Minitest::Test
  def setup = @conn = RDMANet::Socket.new(ECHO)
  def teardown = @conn.close

  def test_large_transfer
    data = Random.new(1).bytes(8 << 20)
    sender = Thread.new { IO.copy_stream(StringIO.new(data), @conn).tap { @conn.close_write } }
    assert @conn.read == data
    assert_equal data.bytesize, sender.value
    assert_equal ["", nil, nil, true], [@conn.read, @conn.read(1), @conn.gets, @conn.eof?]
    assert_raises(EOFError) { @conn.readpartial(1) }
    assert_raises(Errno::EPIPE) { @conn.write("x") }
  end

  def test_lines
    @conn.puts "one", "twö\n"
    @conn << 3 << "456"
    @conn.close_write
    assert_equal ["one\n", "twö".b, "34", ""], [@conn.gets, @conn.gets(chomp: true), @conn.read(2), @conn.read(0)]
    assert_equal ["56"], @conn.each_line.to_a
  end

  def test_nonblocking
    assert_raises(IO::WaitReadable) { @conn.read_nonblock(1) }
    assert_equal [[], [@conn], []], IO.select([@conn], [@conn])
    assert_equal [0, 1], [@conn.write_nonblock(""), @conn.write_nonblock("x")]
    IO.select([@conn])
    assert_equal ["x", :wait_readable], Array.new(2) { @conn.read_nonblock(9, exception: false) }
  end

  def test_timeouts
    assert_raises(Timeout::Error) { Timeout.timeout(0.05) { @conn.read(1) } }
    @conn.timeout = 0.15
    assert_raises(Errno::ETIMEDOUT) { @conn.read(1) }
  end

  # Interrupts the block while it waits, and calls answer just afterwards.
  def interrupt(answer, &block)
    waiter = Thread.new { assert_raises(Timeout::Error, &block) }
    Thread.pass until waiter.status == "sleep"
    sleep 0.13
    waiter.raise(Timeout::Error)
    answer.call.tap { waiter.join }
  end

  def test_an_interrupt_loses_nothing
    interrupt(-> { @conn.write("x") }) { @conn.readpartial(1) }
    @conn.write("y")
    assert_equal "x", @conn.read(1)

    RDMANet::Server.open(LISTEN) do |server|
      server.timeout = 60
      client = interrupt(-> { RDMANet::Socket.new(server.local_address) }) { server.accept }
      assert_equal client.local_address, server.accept.remote_address
    end
  end

  def test_close_closes_the_io
    io = @conn.to_io
    @conn.close
    assert_raises(IOError) { IO.select([io], [], [], 0) }
  end

  # Ruby reports a thread as asleep while it is in a call without the interpreter's lock.
  def test_a_reader_releases_the_lock_and_close_wakes_it
    reader = Thread.new { assert_raises(IOError) { @conn.read(1) } }
    Thread.pass until reader.status == "sleep"
    @conn.close
    reader.join
    assert_predicate @conn, :closed?
  end

  def test_fibers_run_while_one_waits
    reply = nil
    Thread.new do
      Fiber.set_scheduler(Scheduler.new)
      Fiber.schedule { reply = @conn.read(2) }
      Fiber.schedule { @conn.write("hi") }
    end.join
    assert_equal "hi", reply
  end

  def test_device
    return assert_raises(Errno::ENODEV) { @conn.rate } unless ECHO.start_with?("rdma:")

    assert_predicate RDMANet, :available?
    assert_equal [RDMANet.device, RDMANet.rate], [@conn.device, @conn.rate]
    assert_operator @conn.rate, :>, 0
  end

  # Yields both ends of a new connection.
  def with_pair
    RDMANet::Server.open(LISTEN) do |server|
      RDMANet::Socket.open(server.local_address) do |client|
        accepted = server.accept
        yield client, accepted
      ensure
        accepted&.close
      end
    end
  end

  def outcome
    yield
  rescue StandardError => e
    e.class
  end

  TEXT = "one\r\ntwo\n\n\nthree;four five\nsix\nseven\n\neight"
  READS = [
    ->(io) { [io.recv(3, Socket::MSG_PEEK), io.recv(2), io.recv(6, Socket::MSG_WAITALL), io.sysread(1), io.read] },
    ->(io) { [io.gets(chomp: true), io.gets(""), io.gets(";"), io.gets(3), io.gets("\n", 99), io.gets(0), io.gets(nil), io.gets] },
    ->(io) { [io.getc, io.getbyte, io.readchar, io.readbyte, io.ungetbyte(65), io.ungetc("bc"), io.readline, io.readlines(chomp: true)] },
    ->(io) { [io.each_byte.first(2), io.each_char.first(2), io.each_line(4).to_a, io.eof?, io.getc, io.read(1), io.read, io.recv(1)] },
    ->(io) { [io.read(2, +"old"), io.readpartial(0), io.read_nonblock(2), io.external_encoding, io.binmode?, io.sync] },
    ->(io) { io.read.then { io.readline } },
    ->(io) { io.read.then { io.readbyte } },
    ->(io) { io.read(-1) },
    ->(io) { io.close.then { io.gets } }
  ].freeze

  def test_reads_are_as_tcp_sockets
    TCPServer.open("127.0.0.1", 0) do |server|
      READS.product([false, true]) do |read, through_io|
        expected = TCPSocket.open("127.0.0.1", server.addr[1]) do |tcp|
          server.accept.tap { |peer| peer.write(TEXT) }.close
          outcome { read.call(tcp) }
        end
        with_pair do |client, peer|
          client.to_io if through_io
          peer.tap { peer.write(TEXT) }.close_write
          assert_equal expected, outcome { read.call(client) }, "the reads at line #{read.source_location[1]}"
        end
      end
    end
  end

  def test_writes_are_as_tcp_sockets
    write = lambda do |io|
      [io.puts([], [1, [nil]], "é"), io.print(1, :a), io.printf("%03d", 7), io.putc(65), io.syswrite("s"), io.send("sent", 0), io.shutdown(:WR)]
    end
    TCPServer.open("127.0.0.1", 0) do |server|
      TCPSocket.open("127.0.0.1", server.addr[1]) { |tcp| assert_equal [write.call(tcp), server.accept.read], [write.call(@conn), @conn.read] }
    end
  end

  def test_threads_do_not_mix_their_lines
    lines = %w[a b c].map { |letter| "#{letter * 700_000}\n" }
    writers = lines.map { |line| Thread.new { @conn.write(line) } }
    assert lines == Array.new(3) { Thread.new { @conn.gets } }.map(&:value).sort
    writers.each(&:join)
  end

  def test_the_io_carries_the_bytes_in_order
    @conn.write("one\ntwo\n")
    assert_equal "one\n", @conn.gets
    assert_equal [@conn], IO.select([@conn]).first
    assert_equal "two\n", @conn.to_io.gets
    100.times { |i| (i.even? ? @conn : @conn.to_io).write("#{i} ") }
    @conn.close_write
    assert_equal (0...100).map { |i| "#{i} " }.join, @conn.read
  end

  def test_a_child_process_and_copy_stream
    with_pair do |client, peer|
      child = spawn("cat", in: peer, out: peer)
      peer.close
      Tempfile.create { |file| IO.copy_stream(file.tap { file.write(TEXT) }.tap(&:rewind), client) }
      client.close_write
      assert_equal TEXT, client.read
      assert_predicate Process.wait2(child).last, :success?
    end
  end

  def test_a_child_process_gets_what_follows_a_read_or_a_peek
    with_pair do |client, peer|
      client.write("header", TEXT)
      client.close_write
      assert_equal ["header", TEXT.b[0, 2]], [peer.read(6), peer.recv(2, Socket::MSG_PEEK)]
      child = spawn("cat", in: peer, out: peer)
      peer.close
      assert_equal TEXT, client.read
      Process.wait(child)
    end
  end

  def test_tls
    context = OpenSSL::SSL::SSLContext.new
    key = OpenSSL::PKey::EC.generate("prime256v1")
    certificate = OpenSSL::X509::Certificate.new
    certificate.public_key = key
    certificate.not_before = certificate.not_after = Time.now
    context.add_certificate(certificate.sign(key, "SHA256"), key)
    with_pair do |client, peer|
      server = Thread.new { OpenSSL::SSL::SSLSocket.new(peer.to_io, context).accept.tap { |tls| tls.puts(tls.peeraddr[1]) } }
      tls = OpenSSL::SSL::SSLSocket.new(client.to_io).connect
      assert_equal "#{client.addr[1]}\n", tls.gets
      server.join
      tls.sync_close = true
      tls.close
      assert_predicate client, :closed?
    end
  end

  def test_options
    @conn.setsockopt(:TCP, :NODELAY, true)
    @conn.setsockopt(Socket::IPPROTO_TCP, Socket::TCP_KEEPIDLE, 7)
    assert_equal [true, 7], [@conn.getsockopt(:TCP, :NODELAY).bool, @conn.getsockopt(:TCP, :KEEPIDLE).int]
    assert_raises(Errno::ENOPROTOOPT) { @conn.setsockopt(:IP, :TTL, 1) }
    assert_raises(Errno::EINVAL) { @conn.setsockopt(:TCP, :KEEPCNT, 0) }
  end

  def test_a_reset_is_no_end_of_file
    [false, true].each do |through_io|
      with_pair do |client, peer|
        client.to_io if through_io
        peer.setsockopt(Socket::Option.linger(true, 0))
        peer.close
        2.times { assert_raises(Errno::ECONNRESET) { client.read } }
      end
    end
  end

  def test_shutdown_wakes_a_reader
    reader = Thread.new { @conn.read }
    Thread.pass until reader.status == "sleep"
    @conn.shutdown(:RD)
    assert_equal "", reader.value
  end

  def test_a_server_in_select
    RDMANet::Server.open(LISTEN) do |server|
      assert_nil IO.select([server], [], [], 0)
      RDMANet::Socket.open(server.local_address) do |client|
        IO.select([server])
        accepted = server.accept_nonblock
        accepted.tap { accepted.write(accepted.peeraddr.inspect) }.close
        assert_equal client.addr.inspect, client.read
      end
    end
  end

  def test_reuse_port
    RDMANet::Server.open("tcp://127.0.0.1:0", reuse_port: true) do |first|
      assert_equal first.addr, RDMANet::Server.open(first.local_address, reuse_port: true, &:addr)
      assert_raises(Errno::EADDRINUSE) { RDMANet::Server.new(first.local_address) }
    end
  end

  def test_server
    address = RDMANet::Server.open(LISTEN) do |server|
      assert_equal :wait_readable, server.accept_nonblock(exception: false)
      RDMANet::Socket.open(server.local_address) { |client| client.write("bye") }
      assert_equal "bye", server.accept.read
      server.local_address
    end
    assert_raises(Errno::ECONNREFUSED) { RDMANet::Socket.new(address) }
    assert_match(/unknown scheme/, assert_raises(Errno::EINVAL) { RDMANet::Socket.new("nonsense://host:1") }.message)
  end
end
