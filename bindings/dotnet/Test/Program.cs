// Tests RdmaNet.cs. The arguments are the address of an echo server, and one to listen on.
using System.Diagnostics;
using System.Net.Sockets;
using RdmaNet;

const int ENODEV = 19, EINVAL = 22, EADDRINUSE = 98, ETIMEDOUT = 110, ECONNREFUSED = 111;
string echo = args[0], listen = args[1];
var data = new byte[16 << 20];
new Random(1).NextBytes(data);

await Run("a large transfer in both directions at once", async () =>
{
    await using var conn = await RdmaStream.ConnectAsync(echo);
    var back = new MemoryStream();
    var reading = conn.CopyToAsync(back);
    await conn.WriteAsync(data);
    conn.CloseWrite();
    await reading;
    Require(back.ToArray().AsSpan().SequenceEqual(data));
});

await Run("addresses and the device", async () =>
{
    using var conn = RdmaStream.Connect(echo);
    Require(conn.RemoteAddress == echo);
    if (echo.StartsWith("rdma:")) Require(Rdma.IsAvailable && conn.Device == Rdma.Device && conn.Rate == Rdma.Rate && conn.Rate > 0);
    else await Fails(ENODEV, () => Task.FromResult(conn.Device));
});

await Run("cancellation and timeouts lose nothing", async () =>
{
    using var listener = new RdmaListener(listen);
    await Cancelled(async token => await listener.AcceptAsync(token));
    await using var client = await RdmaStream.ConnectAsync(listener.LocalAddress);
    await using var server = await listener.AcceptAsync();
    var buffer = new byte[2];
    await Cancelled(token => client.ReadAsync(buffer, token).AsTask());
    await Cancelled(token => client.ReadAsync(Memory<byte>.Empty, token).AsTask());
    await Cancelled(async token => { while (true) await client.WriteAsync(data, token); });
    client.ReadTimeout = 20;
    await Fails(ETIMEDOUT, () => Task.FromResult(client.Read(buffer)));
    server.WriteByte(7);
    Require(await client.ReadAsync(buffer) == 1 && buffer[0] == 7);
});

await Run("Dispose ends the calls that wait", async () =>
{
    var conn = RdmaStream.Connect(echo);
    Task waiting = conn.ReadAsync(new byte[1]).AsTask(), blocked = Task.Run(conn.ReadByte);
    await Task.Delay(50);
    conn.Dispose();
    await Throws<ObjectDisposedException>(() => waiting);
    await Throws<ObjectDisposedException>(() => blocked);
    Require(!conn.CanRead);
});

await Run("calls that overlap take turns", async () =>
{
    await using var conn = await RdmaStream.ConnectAsync(echo);
    byte[][] first = [new byte[1], new byte[1], new byte[1]];
    var reads = first.Select(buffer => conn.ReadAsync(buffer).AsTask()).ToList();
    var writes = data.Chunk(4 << 20).Select(piece => conn.WriteAsync(piece).AsTask()).ToList();
    var rest = new byte[data.Length - first.Length];
    await Task.WhenAll(reads);
    await conn.ReadExactlyAsync(rest);
    await Task.WhenAll(writes);
    Require(first.SelectMany(buffer => buffer).Concat(rest).SequenceEqual(data));
});

await Run("timeouts, polling and shutdown are as a socket's", async () =>
{
    using var listener = new RdmaListener(listen);
    Require(!listener.Pending());
    using var client = RdmaStream.Connect(listener.LocalAddress);
    while (!listener.Pending()) await Task.Delay(1);
    using var server = listener.Accept();
    Require(client.LocalEndPoint.Equals(server.RemoteEndPoint) && client.RemoteEndPoint.Equals(listener.LocalEndPoint));
    await Throws<ArgumentOutOfRangeException>(() => Task.FromResult(client.ReadTimeout = 0));
    client.ReadTimeout = 20;
    await FailsAsSocket(SocketError.TimedOut, () => Task.FromResult(client.Read([])));
    Require(!client.Poll(1, SelectMode.SelectRead) && client.Poll(Timeout.Infinite, SelectMode.SelectWrite));
    var waiting = server.ReadAsync(new byte[1]).AsTask();
    server.Shutdown(SocketShutdown.Both);
    Require(await waiting == 0 && client.Poll(Timeout.Infinite, SelectMode.SelectRead) && client.ReadByte() == -1);
    await FailsAsSocket(SocketError.Shutdown, () => server.WriteAsync(data).AsTask());
});

await Run("options", async () =>
{
    using var listener = new RdmaListener(listen);
    listener.Options.LingerState = new LingerOption(true, 0);
    using var client = RdmaStream.Connect(listener.LocalAddress);
    client.Options.TcpKeepAliveTime = 7;
    Require(client.Options is { KeepAlive: true, NoDelay: true, TcpKeepAliveTime: 7, LingerState.Enabled: false });
    await Fails(EINVAL, () => Task.FromResult(client.Options.TcpKeepAliveRetryCount = 0));
    listener.Accept().Dispose();
    await FailsAsSocket(SocketError.ConnectionReset, () => Task.FromResult(client.ReadByte()));

    using var first = new RdmaListener("tcp://127.0.0.1:0", reusePort: true);
    using var second = new RdmaListener(first.LocalAddress, reusePort: true);
    await Fails(EADDRINUSE, () => Task.FromResult(new RdmaListener(first.LocalAddress)));
});

await Run("failed dials", async () =>
{
    string closed;
    using (var listener = new RdmaListener(listen)) closed = listener.LocalAddress;
    await Fails(ECONNREFUSED, () => RdmaStream.ConnectAsync(closed));
    await Fails(EINVAL, () => RdmaStream.ConnectAsync("nonsense://host:1"));
});

await Run("waiting reads hold no threads", async () =>
{
    var conns = new List<RdmaStream>();
    for (int i = 0; i < 300; i++) conns.Add(await RdmaStream.ConnectAsync(echo));
    var reads = conns.Select(conn => conn.ReadAsync(new byte[1]).AsTask()).ToList();
    Require(Process.GetCurrentProcess().Threads.Count < 100 + 4 * Environment.ProcessorCount);
    conns.ForEach(conn => conn.WriteByte(1));
    Require((await Task.WhenAll(reads)).All(count => count == 1));
    conns.ForEach(conn => conn.Dispose());
});

// The collector stops threads with a signal, and a null reference raises one too.
await Run("the runtime's signals work beside Go's", async () =>
{
    var clock = Stopwatch.StartNew();
    await Task.WhenAll(Enumerable.Range(0, 4).Select(_ => Task.Factory.StartNew(() =>
    {
        using var conn = RdmaStream.Connect(echo);
        for (int i = 0; i < 100 || clock.Elapsed.TotalSeconds < 5; i++)
        {
            conn.Write(data, i, 64);
            var reply = new byte[64];
            if (i % 2 == 0) conn.ReadExactly(reply);
            else conn.ReadExactlyAsync(reply).AsTask().Wait();
            Require(reply.AsSpan().SequenceEqual(data.AsSpan(i, 64)));
            GC.KeepAlive(Enumerable.Range(0, 2000).Select(n => new int[n % 8]).ToList());
            if (i % 10 == 0) GC.Collect(0);
        }
    }, TaskCreationOptions.LongRunning)));
    await Throws<NullReferenceException>(() => Task.FromResult(args.ElementAtOrDefault(9)!.Length));
});

static async Task Run(string name, Func<Task> test)
{
    Console.WriteLine(name);
    await test();
}

static void Require(bool condition, [System.Runtime.CompilerServices.CallerArgumentExpression(nameof(condition))] string text = "")
{
    if (!condition) throw new InvalidOperationException($"not true: {text}");
}

static async Task<T> Throws<T>(Func<Task> action) where T : Exception
{
    try
    {
        await action();
    }
    catch (T e)
    {
        return e;
    }
    throw new InvalidOperationException($"no {typeof(T).Name} was thrown");
}

static async Task Fails(int errno, Func<Task> action) => Require((await Throws<RdmaException>(action)).Errno == errno);

static async Task FailsAsSocket(SocketError error, Func<Task> action) =>
    Require((await Throws<IOException>(action)).InnerException is SocketException inner && inner.SocketErrorCode == error);

static async Task Cancelled(Func<CancellationToken, Task> action)
{
    using var source = new CancellationTokenSource(100);
    await Throws<OperationCanceledException>(() => action(source.Token));
}
