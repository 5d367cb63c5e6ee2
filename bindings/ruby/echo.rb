# frozen_string_literal: true

# An echo server with a thread for each connection, and its client.
#
#   ruby echo.rb rdma://:9000
#   ruby echo.rb rdma://node7:9000 hello
require_relative "rdmanet"

address, message = ARGV
abort "usage: echo.rb ADDRESS [MESSAGE]" unless address
warn "RDMA on #{RDMANet.device}, at #{RDMANet.rate / 1e9} Gbit/s" if RDMANet.available?

if message
  RDMANet::Socket.open(address, timeout: 10) do |conn|
    conn.write(message)
    conn.close_write
    puts conn.read
  end
else
  server = RDMANet::Server.new(address)
  puts "listening on #{server.local_address}"
  $stdout.flush
  loop do
    Thread.new(server.accept) do |conn|
      conn.write(conn.readpartial(65_536)) until conn.eof?
    ensure
      conn.close
    end
  end
end
