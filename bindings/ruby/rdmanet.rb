# frozen_string_literal: true

require "ffi"
require "io/nonblock"
require "io/wait"
require "socket"
require "stringio"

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
    REUSE_PORT = 1
    LOADING = Mutex.new

    def self.attach
      ffi_lib "librdmanet.so.0"
      # These may wait, so they release the interpreter's lock.
      { dial: %i[string int], finish_dial: %i[int int], listen_with: %i[string int], accept: %i[int int], close: %i[int],
        available: [], wait: %i[int int int], device: %i[int pointer size_t] }
        .each { |name, args| attach_function name, "rdmanet_#{name}", args, :int, blocking: true }
      %i[read write].each { |name| attach_function name, "rdmanet_#{name}", %i[int pointer size_t int], :ssize_t, blocking: true }
      attach_function :rate, :rdmanet_rate, %i[int], :int64, blocking: true
      %i[close_read close_write fd socket adopt].each { |name| attach_function name, "rdmanet_#{name}", %i[int], :int }
      %i[local_address remote_address].each { |name| attach_function name, "rdmanet_#{name}", %i[int pointer size_t], :int }
      attach_function :set_option, :rdmanet_set_option, %i[int int int], :int
      attach_function :get_option, :rdmanet_get_option, %i[int int pointer], :int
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

  # The socket options of a Handle. One that the library cannot give its effect raises Errno::ENOPROTOOPT.
  module Options
    def self.key(level, name) = ::Socket::Option.new(:INET, level, name, "").then { |option| [option.level, option.optname] }

    # In the order of their numbers in rdmanet.h, which start at 1.
    NUMBERS = [%i[SOCKET KEEPALIVE], %i[TCP KEEPIDLE], %i[TCP KEEPINTVL], %i[TCP KEEPCNT], %i[SOCKET LINGER], %i[SOCKET RCVBUF],
               %i[SOCKET SNDBUF], %i[TCP NODELAY]].each.with_index(1).to_h { |names, number| [key(*names), number] }.freeze
    # These are only remembered. A listener always reuses its address, and the other two only time TCP's packets.
    HINTS = [key(:SOCKET, :REUSEADDR), key(:TCP, :CORK), key(:TCP, :QUICKACK)].freeze
    SWITCHES = [key(:SOCKET, :KEEPALIVE), key(:TCP, :NODELAY), *HINTS].freeze
    LINGER = key(:SOCKET, :LINGER)
    TYPE = key(:SOCKET, :TYPE)

    def setsockopt(level, name = nil, value = nil)
      level, name, value = level.level, level.optname, level.data if level.is_a?(::Socket::Option)
      key = Options.key(level, name)
      number = option_value(key, value)
      HINTS.include?(key) ? (@hints ||= {})[key] = number : C.call(:set_option, handle, option_number(key), number)
      0
    end

    def getsockopt(level, name)
      key = Options.key(level, name)
      return ::Socket::Option.int(:INET, *key, ::Socket::SOCK_STREAM) if key == TYPE
      return ::Socket::Option.int(:INET, *key, @hints&.[](key) || 0) if HINTS.include?(key)

      number = FFI::MemoryPointer.new(:int).tap { |value| C.call(:get_option, handle, option_number(key), value) }.read_int
      key == LINGER ? ::Socket::Option.linger(number >= 0, [number, 0].max) : ::Socket::Option.int(:INET, *key, number)
    end

    private

    def option_number(key) = NUMBERS.fetch(key) { raise Errno::ENOPROTOOPT, "option #{key[1]} of level #{key[0]}" }

    def option_value(key, value)
      number, seconds = value.is_a?(String) ? value.unpack("ii") : { true => 1, false => 0 }.fetch(value) { Integer(value) }
      raise Errno::EINVAL, "the option's value is too short" unless key == LINGER ? seconds : number
      return number.zero? ? -1 : seconds if key == LINGER

      SWITCHES.include?(key) && number.nonzero? ? 1 : number
    end
  end

  # What connections and listeners share.
  class Handle
    include Options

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

    # io is the handle's socket, if it has one already.
    def initialize(handle, io = nil)
      @handle = handle
      @opening = Mutex.new # guards the change of @io from nil
      @io = io && link(io)
      ObjectSpace.define_finalizer(self, Handle.finalizer(handle))
    end

    # This end's address. A connection's scheme is the network that carries it.
    def local_address = C.text(:local_address, handle)

    # Is TCPSocket's, but never looks a name up.
    def addr(_reverse_lookup = nil) = describe(local_address)

    # The Unix socket of rdmanet_socket, which carries the bytes or a listener's connections. It is
    # for IO.select, OpenSSL and child processes. From now on, all that arrives passes through it.
    def to_io = handle.then { |open| @io || holding(@opening) { @io ||= link(io_class.for_fd(C.call(:socket, open))) } }

    def fileno = to_io.fileno
    alias to_i fileno

    def wait_readable(timeout = nil) = to_io.wait_readable(timeout) && self

    def closed? = @handle.nil?

    # Wakes the threads that wait. Unless to_io has been called, it raises Errno::EIO if it cannot
    # confirm that the peer has all that was written.
    def close
      closing, @handle = @handle, nil
      return unless closing

      ObjectSpace.undefine_finalizer(self)
      @readiness&.close # leaves the descriptor to the library, but keeps Ruby from using its number again
      @io&.close
      C.call(:close, closing)
      nil
    end

    private

    def handle = @handle || raise(IOError, "closed stream")

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

    def describe(address)
      host, _, port = address.partition("://").last.rpartition(":")
      [host.start_with?("[") ? "AF_INET6" : "AF_INET", port.to_i, host.delete("[]"), host.delete("[]")]
    end

    # Is Mutex#synchronize, but also works in a trap handler if the lock is free.
    def holding(lock)
      locked = lock.try_lock || lock.lock
      yield
    ensure
      lock.unlock if locked
    end

    # Makes io answer with the connection's addresses and options, and close this object with itself.
    def link(io)
      owner = self
      %i[addr peeraddr setsockopt getsockopt].each { |name| io.define_singleton_method(name) { |*args| owner.public_send(name, *args) } }
      io.define_singleton_method(:close) { super().then { owner.close } }
      io.tap { io.nonblock = true }
    end

    # Yields a timeout in milliseconds until the block's result, which is as a C function's, is final.
    # readiness is the method of IO that waits for that.
    #
    # An interrupt that comes during a call drops its result. So a read or an accept waits for only a
    # millisecond itself, and then in a call that takes nothing.
    def await(readiness, name)
      deadline = now + (timeout || Float::INFINITY)
      takes = readiness == :wait_readable
      loop do
        wait = (deadline - now).clamp(0.001, SLICE)
        milliseconds = (wait * 1000).ceil
        result = yield(Fiber.current_scheduler ? 0 : (takes ? 1 : milliseconds))
        raise IOError, "stream closed in another thread" if closed? && result.is_a?(Integer) && result.negative?
        return checked(result) unless BUSY.include?(result)
        raise Errno::ETIMEDOUT, name.to_s if now >= deadline

        if Fiber.current_scheduler || (takes && @io)
          (@io || (@readiness ||= IO.for_fd(C.call(:fd, handle), autoclose: false))).public_send(readiness, wait)
        elsif takes
          nil while C.try(:wait, handle, C::READABLE, milliseconds) == -Errno::ETIMEDOUT::Errno && now + SLICE < deadline && !@io
        end
      end
    end

    def checked(result) = result.is_a?(Integer) ? C.check(result) : result

    # Returns what the block does, which reads or accepts on the handle, or nil if the socket must be asked instead.
    def directly
      result = yield unless @io
      result == -Errno::EBUSY::Errno ? to_io.then { nil } : result # another thread is in to_io
    end
  end

  # IO's ways to read, for a class with @unread, reading and fill.
  module Reading
    def read(length = nil, buffer = nil)
      raise ArgumentError, "negative length #{length} given" if length&.negative?

      data = reading do
        nil while (length.nil? || @unread.bytesize < length) && fill(length ? length - @unread.bytesize : 0, ahead: length.nil?)
        @unread.slice!(0, length || @unread.bytesize)
      end
      data = buffer.replace(data) if buffer
      data unless data.empty? && length&.positive?
    end

    # Takes IO's separator and limit.
    def gets(*args, chomp: false)
      limit = args.grep(Integer).find { |number| number >= 0 }
      separator = args.first.is_a?(Integer) ? $/ : args.fetch(0, $/)
      ending = separator&.empty? ? "\n\n" : separator&.b
      reading do
        skip_newlines if separator&.empty?
        nil until (at = ending && @unread.index(ending)) || (limit && @unread.bytesize >= limit) || !fill
        line = @unread.slice!(0, [at ? at + ending.bytesize : @unread.bytesize, *limit].min)
        skip_newlines if separator&.empty? && line.end_with?(ending)
        (chomp && ending ? chomp_line(line, ending) : line) unless line.empty? && limit != 0
      end
    end

    def each_line(*args, chomp: false)
      return to_enum(:each_line, *args, chomp: chomp) unless block_given?
      raise ArgumentError, "invalid limit: 0 for each_line" if args.last == 0

      while (line = gets(*args, chomp: chomp))
        yield line
      end
      self
    end
    alias each each_line

    def each_char
      return to_enum(:each_char) unless block_given?

      while (char = getc)
        yield char
      end
      self
    end

    def each_byte = block_given? ? each_char { |char| yield char.ord } : to_enum(:each_byte)
    def getc = reading { @unread.slice!(0, 1) unless @unread.empty? && !fill }
    def getbyte = getc&.ord
    def readchar = getc || end_of_file
    def readbyte = getbyte || end_of_file
    def readline(...) = gets(...) || end_of_file
    def readlines(...) = each_line(...).to_a
    def ungetbyte(bytes) = reading { @unread.prepend(bytes.is_a?(Integer) ? (bytes & 255).chr : bytes.to_s.b) }.then { nil }
    alias ungetc ungetbyte

    def eof? = reading { @unread.empty? && !fill }
    alias eof eof?

    private

    def end_of_file = raise(EOFError, "end of file reached")

    def chomp_line(line, ending) = ending == "\n" && line.end_with?(ending) ? line.chomp : line.delete_suffix(ending)

    def skip_newlines
      @unread.sub!(/\A\n+/n, "") while (!@unread.empty? || fill) && @unread.start_with?("\n")
    end
  end

  # IO's ways to write, for a class with write. Nothing is buffered.
  module Writing
    def <<(object) = tap { write(object) }
    def print(*objects) = compose { |text| text.print(*objects) }
    def printf(*args) = compose { |text| text.printf(*args) }
    def putc(char) = compose { |text| text.putc(char) }.then { char }
    def puts(*lines) = compose { |text| text.puts(*lines) }
    def syswrite(object) = write(object)
    def flush = self
    def sync = true
    def sync=(_sync); end

    private

    def compose(&fill) = write(StringIO.new("".b).tap(&fill).string).then { nil }
  end

  # A connection, with the methods of TCPSocket that a stream needs. What it reads is binary.
  class Socket < Handle
    include Reading
    include Writing

    CHUNK = 256 * 1024
    IO_BUFFER = 8192 # what an IO is sure to take back
    AGAIN = -Errno::EAGAIN::Errno
    DIRECTIONS = { "RD" => ::Socket::SHUT_RD, "WR" => ::Socket::SHUT_WR, "RDWR" => ::Socket::SHUT_RDWR }.freeze
    private_constant :CHUNK, :IO_BUFFER, :AGAIN, :DIRECTIONS

    # Connects to address. A Server passes the handle and the socket that it has accepted instead.
    def initialize(address, io = nil, timeout: nil)
      super(address.is_a?(Integer) ? address : C.call(:dial, address, 0), io)
      @timeout = timeout
      @reader = Mutex.new # is held for a whole read, and guards @unread
      @writer = Mutex.new # is held for a whole write
      @unread = "".b # what has been read ahead
      await(:wait_writable, :connect) { |milliseconds| C.try(:finish_dial, handle, milliseconds) }
      dialled = true
    ensure
      close unless dialled
    end

    def remote_address = C.text(:remote_address, handle)
    def peeraddr(_reverse_lookup = nil) = describe(remote_address)

    # These are as RDMANet's, for this connection. They raise Errno::ENODEV on soft and TCP.
    def device = C.text(:device, handle)
    def rate = C.call(:rate, handle)

    # Also hands over what has been read ahead. A thread that is reading does so when it has finished.
    def to_io = super.tap { reading(wait: false) { nil } }

    def wait_writable(timeout = nil) = to_io.wait_writable(timeout) && self
    def binmode = self
    def binmode? = true
    def external_encoding = Encoding::BINARY

    def readpartial(length, buffer = nil) = take(length, buffer, wait: true) || end_of_file
    alias sysread readpartial

    def read_nonblock(length, buffer = nil, exception: true)
      data = take(length, buffer, wait: false)
      raise IO::EAGAINWaitReadable, "read would block" if data == :wait_readable && exception

      data || (end_of_file if exception)
    end

    # Supports MSG_PEEK, MSG_WAITALL and MSG_DONTWAIT.
    def recv(length, flags = 0, buffer = nil)
      check_flags(flags ||= 0, ::Socket::MSG_PEEK | ::Socket::MSG_WAITALL | ::Socket::MSG_DONTWAIT)
      wait = flags.nobits?(::Socket::MSG_DONTWAIT)
      least = wait && flags.anybits?(::Socket::MSG_WAITALL) ? length : 1
      data = take(length, buffer, wait: wait, least: least, peek: flags.anybits?(::Socket::MSG_PEEK))
      raise IO::EAGAINWaitReadable, "recv would block" if data == :wait_readable

      data || ("".b if RUBY_VERSION < "3.3") # as BasicSocket ends a stream
    end

    def recv_nonblock(length, flags = 0, buffer = nil, exception: true)
      recv(length, (flags || 0) | ::Socket::MSG_DONTWAIT, buffer)
    rescue IO::WaitReadable
      exception ? raise : :wait_readable
    end

    def write(*objects)
      data = objects.map { |object| object.to_s.b }.join
      sent = 0
      holding(@writer) do
        while sent < data.bytesize
          sent += give(data.byteslice(sent..)) { |*args| await(:wait_writable, :write) { |wait| C.try(:write, handle, *args, wait) } }
        end
      end
      sent
    end

    def write_nonblock(object, exception: true)
      raise Errno::EAGAIN if @writer.locked?

      give(object.to_s) { |*args| C.call(:write, handle, *args, 0) }
    rescue Errno::EAGAIN
      exception ? raise(IO::EAGAINWaitWritable, "write would block") : :wait_writable
    end

    # Is BasicSocket's, and supports MSG_DONTWAIT. With a Symbol, it is Object's.
    def send(data, *args, &block)
      return super if data.is_a?(Symbol)

      check_flags(flags = args.fetch(0, 0), ::Socket::MSG_DONTWAIT | ::Socket::MSG_NOSIGNAL | ::Socket::MSG_MORE)
      flags.anybits?(::Socket::MSG_DONTWAIT) ? write_nonblock(data) : write(data)
    end

    # Ends the stream to the peer. Reading goes on.
    def close_write = C.call(:close_write, handle).then { nil }

    # Makes reads return the end of the stream, those that wait too.
    def close_read = C.call(:close_read, handle).then { nil }

    def shutdown(how = :RDWR)
      how = DIRECTIONS[how.to_s.delete_prefix("SHUT_")] unless how.is_a?(Integer)
      raise ArgumentError, "how must be :SHUT_RD, :SHUT_WR or :SHUT_RDWR" unless DIRECTIONS.value?(how)

      close_write unless how == ::Socket::SHUT_RD
      close_read unless how == ::Socket::SHUT_WR
      0
    end

    private

    def io_class = UNIXSocket

    def check_flags(flags, supported)
      raise Errno::EOPNOTSUPP, "flags #{flags}" if flags.anybits?(~supported)
    end

    # Yields with the right to read, or returns :wait_readable if it would have to wait for that and must not.
    def reading(wait: true)
      handle
      return :wait_readable unless (locked = @reader.try_lock || (wait && @reader.lock))

      yield
    ensure
      if locked
        hand_over
        @reader.unlock
      end
    end

    # Moves what has been read ahead into the IO's buffer, where IO.select and its other users see it.
    def hand_over
      @io.ungetbyte(@unread).then { @unread.clear } if @io && !@unread.empty?
    rescue IOError # it is closed, or has no room for the long start of a line that timed out
      nil
    end

    # Returns up to length bytes, nil at the end of the stream, or :wait_readable.
    def take(length, buffer, wait:, least: 1, peek: false)
      raise ArgumentError, "negative length #{length} given" if length.negative?

      data = reading(wait: wait) do
        peeked = peek_at_socket(length, wait: wait) if peek && length.positive? && @unread.empty?
        next peeked if peeked == :wait_readable || (peeked && peeked.bytesize >= [least, length].min)

        more = true
        more = fill(length - @unread.bytesize, wait: wait, ahead: false) while more == true && @unread.bytesize < [least, length].min
        next more if @unread.empty? && length.positive?

        peek ? @unread.byteslice(0, length) : @unread.slice!(0, length)
      end
      buffer && data.is_a?(String) ? buffer.replace(data) : data
    end

    # Looks at bytes and leaves them in the socket, where OpenSSL or a child process can read them. It
    # returns nil if only a read can tell what comes next.
    def peek_at_socket(length, wait:)
      look = -> { to_io.recv_nonblock(length, ::Socket::MSG_PEEK, exception: false) }
      data = wait ? await(:wait_readable, :recv) { look.call.then { |result| result == :wait_readable ? AGAIN : result } } : look.call
      data unless data == ""
    rescue IOError, Errno::ECONNRESET # the IO's own buffer has bytes, or the connection has ended
      nil
    end

    # Adds to the unread bytes, and returns true. Otherwise it is as take. Unless it may read ahead,
    # it adds at most length.
    def fill(length = 0, wait: true, ahead: true)
      length = [ahead ? [length, @io ? IO_BUFFER : CHUNK].max : length, CHUNK].min
      data = wait ? await(:wait_readable, :read) { |milliseconds| receive(length, milliseconds) } : receive(length, 0)
      return :wait_readable if data == AGAIN

      (@unread << data).then { true } unless checked(data).empty?
    end

    # Returns bytes, which are none at the end of the stream, or a negative errno.
    def receive(length, milliseconds) = directly { receive_directly(length, milliseconds) } || receive_from_io(length)

    # Reads into native memory. A Ruby string could be changed by another thread while the lock is released.
    def receive_directly(length, milliseconds)
      memory = FFI::MemoryPointer.new(:char, length, false)
      count = C.try(:read, handle, memory, length, milliseconds)
      count.negative? ? count : memory.read_bytes(count)
    ensure
      memory&.free
    end

    # The socket reports each failure as a reset, and only once. The handle keeps the cause.
    def receive_from_io(length)
      data = @io.read_nonblock(length, exception: false)
      data == :wait_readable ? AGAIN : data || failure || "".b
    rescue Errno::ECONNRESET
      failure || raise
    end

    def failure = receive_directly(1, 0).then { |result| result unless result == -Errno::EBUSY::Errno }

    def give(data)
      memory = FFI::MemoryPointer.new(:char, [data.bytesize, CHUNK].min, false)
      yield(memory.write_bytes(data, 0, memory.size), memory.size)
    ensure
      memory&.free
    end
  end

  # A listener.
  class Server < Handle
    # reuse_port is SO_REUSEPORT, which lets other processes listen on the same port.
    def initialize(address, reuse_port: false) = super(C.call(:listen_with, address, reuse_port ? C::REUSE_PORT : 0))

    # Does nothing, since the library has a backlog of its own.
    def listen(_backlog) = handle.then { 0 }

    def accept = await(:wait_readable, :accept) { |milliseconds| next_socket(milliseconds) }

    def accept_nonblock(exception: true)
      checked(next_socket(0))
    rescue Errno::EAGAIN
      exception ? raise(IO::EAGAINWaitReadable, "accept would block") : :wait_readable
    end

    private

    def io_class = UNIXServer

    # Returns a Socket, or a negative errno.
    def next_socket(milliseconds)
      accepted = directly { C.try(:accept, handle, milliseconds) }
      return accepted.negative? ? accepted : Socket.new(accepted) if accepted

      io = @io.accept_nonblock(exception: false)
      return -Errno::EAGAIN::Errno if io == :wait_readable

      accepted = C.try(:adopt, io.fileno)
      accepted.negative? ? accepted.tap { io.close } : Socket.new(accepted, io)
    end
  end

  private_constant :C, :Options, :Reading, :Writing
end
