# frozen_string_literal: true

require "ffi"
require "io/wait"

# Byte streams over RDMA, through librdmanet. Addresses are as in "rdma://node7:9000".
#
# Failures are Errno exceptions. Other threads run while a call waits, and so do other fibers
# under a fiber scheduler. The library is loaded at the first call, and cannot be used in a
# process forked after that.
module RDMANet
  # The functions of rdmanet.h.
  module C
    extend FFI::Library

    HOST = 0
    NAME_MAX = 128
    READABLE = 1
    LOADING = Mutex.new

    def self.attach
      ffi_lib "librdmanet.so.0"
      # These may wait, so they release the interpreter's lock.
      { dial: %i[string int], finish_dial: %i[int int], listen: %i[string], accept: %i[int int], close: %i[int], available: [],
        wait: %i[int int int], device: %i[int pointer size_t] }
        .each { |name, args| attach_function name, "rdmanet_#{name}", args, :int, blocking: true }
      %i[read write].each { |name| attach_function name, "rdmanet_#{name}", %i[int pointer size_t int], :ssize_t, blocking: true }
      attach_function :rate, :rdmanet_rate, %i[int], :int64, blocking: true
      %i[close_write fd].each { |name| attach_function name, "rdmanet_#{name}", %i[int], :int }
      %i[local_address remote_address].each { |name| attach_function name, "rdmanet_#{name}", %i[int pointer size_t], :int }
      attach_function :last_error, :rdmanet_last_error, [], :string
    end

    # Calls a function, and returns its result as it is.
    def self.try(name, *args)
      LOADING.synchronize { @attached ||= attach } unless @attached
      public_send(name, *args)
    end

    def self.check(result)
      result.negative? ? raise(SystemCallError.new(last_error, -result)) : result
    end

    def self.call(name, *args) = check(try(name, *args))

    def self.text(name, handle)
      buffer = FFI::MemoryPointer.new(NAME_MAX)
      buffer.read_string(call(name, handle, buffer, NAME_MAX)).force_encoding(Encoding::UTF_8)
    end
  end

  # Whether this host can use RDMA. If not, RDMANet.device raises the reason.
  def self.available? = C.try(:available).zero?

  # The name of the host's fastest RDMA device.
  def self.device = C.text(:device, C::HOST)

  # The bits per second of that device's port, or 0 if they are unknown.
  def self.rate = C.call(:rate, C::HOST)

  # What connections and listeners share.
  class Handle
    # Ruby handles signals and Thread#raise only between calls, so none waits more seconds than this.
    SLICE = 0.1
    BUSY = [-Errno::EAGAIN::Errno, -Errno::ETIMEDOUT::Errno].freeze
    private_constant :SLICE, :BUSY

    # The seconds that a call may wait without progress before it raises Errno::ETIMEDOUT, or nil.
    attr_accessor :timeout

    # As new, but with a block it yields the object and then closes it.
    def self.open(*args, **options)
      object = new(*args, **options)
      return object unless block_given?

      begin
        yield object
      ensure
        object.close
      end
    end

    # Closes a handle that has been dropped. After a timeout of 0, that does not wait.
    def self.finalizer(handle) = proc { C.try(:finish_dial, handle, 0).then { C.try(:close, handle) } }

    def initialize(handle)
      @handle = handle
      ObjectSpace.define_finalizer(self, Handle.finalizer(handle))
    end

    # This end's address. A connection's scheme is the network that carries it.
    def local_address = C.text(:local_address, handle)

    # An IO for IO.select and event loops, which is good for nothing else. It does not show what gets,
    # read or eof? have read ahead, so call read_nonblock until it would block, and only then wait.
    def to_io = handle.then { |open| @io ||= IO.for_fd(C.call(:fd, open), autoclose: false) }

    def closed? = @handle.nil?

    # Wakes the threads that wait. It raises Errno::EIO if it cannot confirm that the peer has all
    # that was written.
    def close
      closing, @handle = @handle, nil
      return unless closing

      ObjectSpace.undefine_finalizer(self)
      @io&.close # leaves the descriptor to the library, but keeps Ruby from using its number again
      C.call(:close, closing)
      nil
    end

    private

    def handle = @handle || raise(IOError, "closed stream")

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

    # Calls a function until it is done. readiness is the method of IO that waits for that.
    #
    # An interrupt that comes during a call drops its result. So a read or an accept waits for only a
    # millisecond itself, and then in a call that takes nothing.
    def await(readiness, name, *args)
      deadline = now + (timeout || Float::INFINITY)
      takes = readiness == :wait_readable
      loop do
        wait = (deadline - now).clamp(0.001, SLICE)
        milliseconds = (wait * 1000).ceil
        result = C.try(name, handle, *args, Fiber.current_scheduler ? 0 : (takes ? 1 : milliseconds))
        raise IOError, "stream closed in another thread" if result.negative? && closed?
        return C.check(result) unless BUSY.include?(result)
        raise Errno::ETIMEDOUT, name.to_s if now >= deadline

        if Fiber.current_scheduler
          to_io.public_send(readiness, wait)
        elsif takes
          nil while C.try(:wait, handle, C::READABLE, milliseconds) == -Errno::ETIMEDOUT::Errno && now + SLICE < deadline
        end
      end
    end
  end

  # A connection, with the methods of IO that a socket needs. What it reads is binary.
  class Socket < Handle
    CHUNK = 256 * 1024
    private_constant :CHUNK

    # Connects to address. A Server passes the handle that it has accepted instead.
    def initialize(address, timeout: nil)
      super(address.is_a?(Integer) ? address : C.call(:dial, address, 0))
      @timeout = timeout
      @unread = "".b # what gets has read beyond its line
      await(:wait_writable, :finish_dial)
      dialled = true
    ensure
      close unless dialled
    end

    def remote_address = C.text(:remote_address, handle)

    # These are as RDMANet's, for this connection. They raise Errno::ENODEV on soft and TCP.
    def device = C.text(:device, handle)
    def rate = C.call(:rate, handle)

    def readpartial(length, buffer = nil)
      take(length, buffer) { |*args| await(:wait_readable, :read, *args) } || raise(EOFError, "end of file reached")
    end

    def read_nonblock(length, buffer = nil, exception: true)
      take(length, buffer) { |*args| C.call(:read, handle, *args, 0) } || (raise EOFError, "end of file reached" if exception)
    rescue Errno::EAGAIN
      exception ? raise(IO::EAGAINWaitReadable, "read would block") : :wait_readable
    end

    def read(length = nil, buffer = nil)
      nil while (length.nil? || @unread.bytesize < length) && fill
      data = @unread.slice!(0, length || @unread.bytesize)
      data = buffer.replace(data) if buffer
      data unless data.empty? && length&.positive?
    end

    def gets(separator = "\n", chomp: false)
      nil until (at = @unread.index(separator.b)) || !fill
      line = @unread.slice!(0, at ? at + separator.bytesize : @unread.bytesize)
      (chomp ? line.chomp(separator.b) : line) unless line.empty?
    end

    def each_line(separator = "\n", chomp: false)
      return to_enum(:each_line, separator, chomp: chomp) unless block_given?

      while (line = gets(separator, chomp: chomp))
        yield line
      end
      self
    end

    def eof? = @unread.empty? && !fill

    def write(*objects)
      data = objects.map { |object| object.to_s.b }.join
      sent = 0
      sent += give(data.byteslice(sent..)) { |*args| await(:wait_writable, :write, *args) } while sent < data.bytesize
      sent
    end

    def write_nonblock(object, exception: true)
      give(object.to_s) { |*args| C.call(:write, handle, *args, 0) }
    rescue Errno::EAGAIN
      exception ? raise(IO::EAGAINWaitWritable, "write would block") : :wait_writable
    end

    def <<(object) = tap { write(object) }
    def print(*objects) = write(*objects).then { nil }
    def puts(*lines) = print(*(lines.empty? ? [""] : lines.flatten).map { |line| "#{line.to_s.delete_suffix("\n")}\n" })
    def flush = self

    # Ends the stream to the peer. Reading goes on.
    def close_write = C.call(:close_write, handle).then { nil }

    private

    # Yields native memory and its size to a read, and returns the bytes, or nil at the end.
    # A Ruby string could be changed by another thread while the lock is released.
    def receive(length)
      memory = FFI::MemoryPointer.new(:char, [length, CHUNK].min, false)
      count = yield(memory, memory.size)
      memory.read_bytes(count) unless count.zero?
    ensure
      memory&.free
    end

    def give(data)
      memory = FFI::MemoryPointer.new(:char, [data.bytesize, CHUNK].min, false)
      yield(memory.write_bytes(data, 0, memory.size), memory.size)
    ensure
      memory&.free
    end

    def take(length, buffer, &read)
      raise ArgumentError, "negative length #{length} given" if length.negative?

      data = @unread.empty? && length.positive? ? receive(length, &read) : @unread.slice!(0, length)
      buffer && data ? buffer.replace(data) : data
    end

    # Adds to the unread bytes, and returns nil at the end of the stream.
    def fill = receive(CHUNK) { |*args| await(:wait_readable, :read, *args) }&.then { |data| @unread << data }
  end

  # A listener.
  class Server < Handle
    def initialize(address) = super(C.call(:listen, address))

    def accept = Socket.new(await(:wait_readable, :accept))

    def accept_nonblock(exception: true)
      Socket.new(C.call(:accept, handle, 0))
    rescue Errno::EAGAIN
      exception ? raise(IO::EAGAINWaitReadable, "accept would block") : :wait_readable
    end
  end

  private_constant :C
end
