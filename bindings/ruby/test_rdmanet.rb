# frozen_string_literal: true

# Tests rdmanet.rb. The arguments are the address of an echo server, and one to listen on.
ECHO, LISTEN = ARGV.shift(2)

require "minitest/autorun"
require "stringio"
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
